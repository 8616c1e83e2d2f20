-- Extends a record, and not its lock's key. It names one key, so that it works while a slot moves.
-- Returns 1 if it did, -1 if renew_member.lua must look, and otherwise 0, which proves no loss.
-- KEYS: record. ARGV: as for renew.lua.
local token = ARGV[1]
local deadline, recorded = (call('GET', KEYS[1]) or ''):match('^(%d+) (.*)$')
if not deadline or tonumber(deadline) <= now() then return 0 end
if recorded == token .. '\tstarting' then recorded = token end
local is_own = token == recorded or token:match('^[^\t]*') == recorded
if not is_own and not recorded:find('^rs1 %S+ group$') then return 0 end
if not is_own and not ARGV[3] then return -1 end

deadline = math.max(tonumber(deadline), now() + tonumber(ARGV[2]))
-- A server that is over maxmemory refuses a script whose first write could take more memory.
call('PERSIST', KEYS[1])
call('SET', KEYS[1], digits(deadline) .. ' ' .. recorded)
return 1
