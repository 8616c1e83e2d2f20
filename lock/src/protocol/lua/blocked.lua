-- What the holder of a lock is itself waiting for, to find deadlocks.
-- KEYS: lock, blocked. With ARGV (the holder's token, an edge) it writes; without, it reads the edge.
if not value then return false end
if not ARGV[1] then
  local record = call('GET', KEYS[2])
  return record and record:sub(1, #value + 1) == value .. '\n' and record
end
if value == ARGV[1] then call('SET', KEYS[2], value .. '\n' .. ARGV[2], 'PX', 3000) end
return false
