-- Takes a lock that is free and that nobody waits for. Returns a range of fences for it, or else 0.
-- Own KEYS: fence, waiters. ARGV: token, milliseconds.
if value or call('EXISTS', KEYS[5]) == 1 then return 0 end
set_value(own_token, tonumber(ARGV[2]))
return new_fences()
