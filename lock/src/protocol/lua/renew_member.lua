-- Extends one member of a group, and not the group's marker: 1 if it did, or else 0.
-- It names one key, so that it works while a slot moves. KEYS: group. ARGV: token, milliseconds.
local expiry = tonumber(call('ZSCORE', KEYS[1], ARGV[1]) or 0)
if expiry <= now() then return 0 end
-- A server that is over maxmemory refuses a script whose first write could take more memory.
call('ZREMRANGEBYSCORE', KEYS[1], '-inf', digits(now()))
call('ZADD', KEYS[1], digits(math.max(expiry, now() + tonumber(ARGV[2]))), ARGV[1])
-- Where there are records, a group has no expiry.
local left = call('PTTL', KEYS[1])
if left ~= -1 then call('PEXPIRE', KEYS[1], digits(math.max(left, tonumber(ARGV[2]) + 1))) end
return 1
