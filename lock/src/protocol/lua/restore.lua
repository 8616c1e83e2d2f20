-- Gives a member of a quorum a lease that it lacks, after a majority has renewed it.
-- KEYS: lock. ARGV: token, milliseconds.
return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) and 1 or 0
