-- Deletes a key that the index says is due to go. KEYS: that key, the same again, index. ARGV: its role.
local key, role = KEYS[1], ARGV[1]
local due = tonumber(call('ZSCORE', index, key) or 0)
if due == 0 or due > now() then return 0 end
call('ZREM', index, key)
-- One that has an expiry was last written without the index.
if call('PTTL', key) ~= -1 then return 1 end

-- Holders and fences must not depend on this index. A renewal in a moving slot leaves it out, and a
-- client with another prefix has another.
if role == 'record' then due = tonumber(call('GET', key):match('^%d+')) end
if role == 'group' then due = tonumber(call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]) end
if role == 'fence' then due = math.ceil(tonumber(call('GET', key)) / 1000) + FENCE_KEPT_MS end
if due > now() then keep(key, due - now()) else call('DEL', key) end
return 1
