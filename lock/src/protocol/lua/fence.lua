-- Gives the holder new fences, or records one that it has from elsewhere. Returns 0 to others.
-- Own KEYS: fence. ARGV: token, and 'range', 'one' or the fence to record.
if value ~= own_token then return 0 end
if ARGV[2] == 'range' then return new_fences() end
if ARGV[2] == 'one' then return new_fences()[2] end
return record_fence(tonumber(ARGV[2]))
