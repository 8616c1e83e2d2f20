-- Moves a sleeper whose time is up to the queue. Returns 0 if a notification came first. ARGV: token.
if call('ZREM', sleepers, ARGV[1]) == 0 then return 0 end
append(queue, ARGV[1])
return 1
