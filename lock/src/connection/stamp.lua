-- Reads a primary's stamp, and writes a new one unless it was made here, since the last start or promotion.
-- KEYS: stamp. ARGV: the place, which is the database's number and a cluster node's id; the milliseconds to
-- keep the stamp for, or 0 for ever; and from a client that has found a promoted server at this one's address,
-- the replication id which that goes on from.
-- Returns the stamp, and its age in milliseconds.
local key, place, kept, succeeded = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

-- '' if the command fails or is denied.
local function text_of(...)
  local text = redis.pcall(...)
  return type(text) == 'string' and text or ''
end

local replication = text_of('INFO', 'replication')
if replication:find('role:slave') then return redis.error_reply('READONLY It is a replica') end
local server = text_of('INFO', 'server')
-- Dragonfly has no run_id, but makes its replication id once, as it starts. It does not show whether it
-- was promoted, so each new run counts as that.
local is_dragonfly = server:find('dragonfly_version:')
local run = server:match('run_id:(%w+)') or is_dragonfly and replication:match('master_replid:(%w+)')
-- Each promotion sets it. So does a start from a snapshot, and an hour without replicas clears it.
local former = replication:match('master_replid2:0*([1-9a-f]%x*)')
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local stamp = text_of('GET', key)
local stamped_cause, stamped_place, stamped_run, stamped_former, written =
  stamp:match('^(%a+) (%S+) (%S+) (%S+) (%d+)')

local cause
if succeeded and replication:find('master_replid:' .. succeeded, 1, true) then
  cause = 'promotion'
elseif stamped_place ~= place then
  cause = 'missing'
elseif (run and run ~= stamped_run) or (former and former ~= stamped_former) then
  local has_been_replica = run == stamped_run
    or not text_of('INFO', 'stats'):find('total_net_repl_input_bytes:0%s')
  cause = (is_dragonfly or former and has_been_replica) and 'promotion' or 'restart'
elseif tonumber(written) > now then
  -- The clock has stepped back, and until it caught up each new client would make the whole pause.
  cause = stamped_cause
end
if cause then
  written = string.format('%.0f', now)
  stamp = table.concat({ cause, place, run or '-', former or '-', written }, ' ')
  redis.call('SET', key, stamp)
end

local left = redis.call('PTTL', key)
if kept == '0' then
  if left >= 0 then redis.call('PERSIST', key) end
elseif left < tonumber(kept) / 2 then
  redis.call('PEXPIRE', key, kept)
end
return { stamp, now - tonumber(written) }
