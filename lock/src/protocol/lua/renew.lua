-- Extends a lease: 1 if it did, 0 if the lease is gone, -1 if extend.lua must look.
-- It names one key, so that it works while a slot moves. It always writes, so that WAIT counts it.
-- KEYS: lock. ARGV: token, milliseconds, and 'member' if renew_member.lua has found the token.
local lock, token = KEYS[1], ARGV[1]
local value = redis.pcall('GET', lock)
if type(value) ~= 'string' then return 0 end

-- A token without its note is the same holder's, as in shared/value.lua.
local has_started = value == token .. '\tstarting'
local is_own = value == token or has_started or token:match('^[^\t]*') == value
local is_group = not is_own and value:find('^rs1 %S+ group$')
if is_own or (is_group and ARGV[3]) then
  -- PEXPIRE comes first, since a server that is over maxmemory refuses a script that starts with SET.
  local ms = math.max(redis.call('PTTL', lock), tonumber(ARGV[2]), 1)
  redis.call('PEXPIRE', lock, string.format('%.0f', ms))
  if has_started then redis.call('SET', lock, token, 'KEEPTTL') end
  return 1
end
return is_group and -1 or 0
