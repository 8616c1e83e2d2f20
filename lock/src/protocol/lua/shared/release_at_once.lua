-- Goes before the parts that release.lua needs for a group or a queue. Defining their functions takes Redis
-- longer than freeing a lock that nobody shares or waits for.
if value == own_token and ARGV[2] == '0' and ARGV[3] == '1' and call('EXISTS', KEYS[5]) == 0 then
  delete_value()
  return 1
end
