-- One step of an upgradable reader's wait to be the only holder. Own ARGV: the reader's token.
-- The step's token is a writer's at the head of the queue, so no new reader gets in meanwhile.
local reader = ARGV[5]
local writer = without_note(reader)

if value ~= writer then
  if not holds(reader) then return reply('lost') end
  if count_holders() > 1 then
    if step ~= 'try' then
      local head = call('ZRANGE', queue, 0, 0, 'WITHSCORES')
      wait_in(queue, tonumber(head[2] or 0) - (head[1] == token and 0 or 1))
    end
    return reply('busy', queue)
  end
end

-- It writes even if it is repeated, so that WAIT counts it.
local left = is_group() and expiry_of(reader) - now() or time_left()
call('DEL', group)
set_value(writer, math.max(left, 1))
stop_waiting(queue)
return reply('done')
