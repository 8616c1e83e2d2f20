-- What the holder of a lock is itself waiting for, to find deadlocks.
-- Own KEYS: blocked. With ARGV (the holder's token, an edge) it writes; without, it reads the edge.
local blocked = KEYS[4]
if not value then return false end
if not own_token then
  local edge = call('GET', blocked)
  return edge and edge:sub(1, #value + 1) == value .. '\n' and edge
end
if value == own_token then set_for(blocked, value .. '\n' .. ARGV[2], 3000) end
return false
