-- Takes a lock that is free and that nobody waits for. On 0, acquire.lua decides.
-- KEYS: lock, waiters. ARGV: token, milliseconds.
if redis.call('EXISTS', KEYS[1], KEYS[2]) > 0 then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2])
return 1
