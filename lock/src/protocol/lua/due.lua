-- Lists keys that are due to go. KEYS: index. ARGV: how many to skip, how many to list at most.
return call('ZRANGEBYSCORE', KEYS[1], '-inf', digits(now()), 'LIMIT', ARGV[1], ARGV[2])
