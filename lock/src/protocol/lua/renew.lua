-- Extends a lease: 1 if it did, 0 if the lease is gone, -1 if renew_shared.lua must look.
-- It names one key, so that it works while a slot moves. It always writes, so that WAIT counts it.
-- KEYS: lock. ARGV: token, milliseconds.
local value = redis.pcall('GET', KEYS[1])
if value == ARGV[1] then
  return redis.call('PEXPIRE', KEYS[1], math.max(redis.call('PTTL', KEYS[1]), ARGV[2]))
end
return type(value) == 'string' and value:find('^rs1 %S+ group$') and -1 or 0
