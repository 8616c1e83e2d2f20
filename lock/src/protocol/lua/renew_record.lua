-- Extends a lone holder's record, and not its key: 1 if it did, or else 0, which proves no loss.
-- It names one key, so that it works while a slot moves. KEYS: record. ARGV: token, milliseconds.
local deadline, recorded = (call('GET', KEYS[1]) or ''):match('^(%d+) (.*)$')
if recorded ~= ARGV[1] or tonumber(deadline) <= now() then return 0 end
deadline = math.max(tonumber(deadline), now() + tonumber(ARGV[2]))
-- A server that is over maxmemory refuses a script whose first write could take more memory.
call('PERSIST', KEYS[1])
call('SET', KEYS[1], digits(deadline) .. ' ' .. recorded)
return 1
