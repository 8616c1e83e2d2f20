-- Reads only. Returns 1 if the token holds the lock. Own KEYS: group. ARGV: token.
return holds(own_token) and 1 or 0
