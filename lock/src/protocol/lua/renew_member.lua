-- Extends one member of a group that has a record, after renew_record.lua: 1 if it did, or else 0.
-- It names one key, so that it works while a slot moves. KEYS: group. ARGV: token, milliseconds.
local expiry = tonumber(call('ZSCORE', KEYS[1], ARGV[1]) or 0)
if expiry <= now() then return 0 end
-- A server that is over maxmemory refuses a script whose first write could take more memory.
call('ZREMRANGEBYSCORE', KEYS[1], '-inf', digits(now()))
call('ZADD', KEYS[1], digits(math.max(expiry, now() + tonumber(ARGV[2]))), ARGV[1])
return 1
