-- Frees a lock that this token holds alone, and tells nobody. It names one key, so that it works
-- while a slot moves. KEYS: lock. ARGV: token.
return redis.pcall('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0
