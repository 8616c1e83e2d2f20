-- Extends a lease that is in a group, or that has a record: 1 if it did, 0 if the lease is gone.
-- Own KEYS: group. ARGV: token, milliseconds.
return holds(own_token) and extend(own_token, tonumber(ARGV[2])) or 0
