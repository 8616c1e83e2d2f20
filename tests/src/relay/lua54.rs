//! Runs scripts under Lua 5.4, against a real server. The relay runs one at a time.

use std::collections::HashMap;

use mlua::{Function, IntoLua, Lua, Variadic};
use redis::Value;

use super::{Fault, Request};

/// What a server gives its scripts, and a way to write their reply as Lua. A number goes to the server
/// as Lua 5.4 writes it, so a float where an integer belongs is refused.
const PRELUDE: &str = "
    redis = { pcall = send }
    function redis.call(...)
      local reply = send(...)
      if type(reply) == 'table' and reply.err then error(reply.err, 0) end
      return reply
    end
    function literal(value)
      if type(value) ~= 'table' then return string.format('%q', value) end
      local items = {}
      for index, item in ipairs(value) do items[index] = literal(item) end
      return '{' .. table.concat(items, ',') .. '}'
    end
    function run(script)
      local ran, reply = pcall(script)
      return 'return ' .. (ran and literal(reply) or 'redis.error_reply(' .. literal('ERR ' .. reply) .. ')')
    end";

pub(super) struct Lua54 {
    lua: Lua,
    /// By digest.
    scripts: HashMap<String, Function>,
}

impl Lua54 {
    pub(super) fn new(port: u16) -> Self {
        let client = redis::Client::open(format!("redis://127.0.0.1:{port}"));
        let mut connection = client.and_then(|it| it.get_connection()).expect("cannot connect");
        let lua = Lua::new();
        let send = lua.create_function_mut(move |lua, words: Variadic<String>| {
            let reply = connection
                .send_packed_command(&redis::Cmd::new().arg(&words[..]).get_packed_command())
                .and_then(|()| connection.recv_response());
            to_lua(lua, reply.map_err(mlua::Error::external)?)
        });
        send.and_then(|send| lua.globals().set("send", send)).expect("cannot set up Lua");
        lua.load(PRELUDE).exec().expect("cannot set up Lua");
        Self { lua, scripts: HashMap::new() }
    }

    /// Runs the script of `request`, and gives what makes the server repeat its reply.
    pub(super) fn run(&mut self, request: &Request) -> Fault {
        let [_, script, key_count, rest @ ..] = &request.words[..] else {
            return Fault::Error("ERR wrong number of arguments");
        };
        let mut digest = script.clone();
        if request.is("EVAL") {
            digest = redis::Script::new(script).get_hash().to_owned();
            let function = self.lua.load(script).into_function().expect("it is not Lua 5.4");
            self.scripts.insert(digest.clone(), function);
        }
        let Some(function) = self.scripts.get(&digest) else {
            return Fault::Error("NOSCRIPT No matching script");
        };
        let (keys, arguments) = rest.split_at(key_count.parse().expect("the number of keys"));
        let globals = self.lua.globals();
        let reply = globals
            .set("KEYS", keys)
            .and_then(|()| globals.set("ARGV", arguments))
            .and_then(|()| globals.get::<Function>("run")?.call::<String>(function));
        Fault::instead(&["EVAL", &reply.expect("cannot run the script"), "0"])
    }
}

fn to_lua(lua: &Lua, reply: Value) -> mlua::Result<mlua::Value> {
    match reply {
        Value::Nil => false.into_lua(lua),
        Value::Int(number) => number.into_lua(lua),
        Value::BulkString(bytes) => lua.create_string(bytes)?.into_lua(lua),
        Value::Array(items) => {
            let items: mlua::Result<Vec<_>> = items.into_iter().map(|it| to_lua(lua, it)).collect();
            items?.into_lua(lua)
        }
        Value::ServerError(error) => HashMap::from([("err", error.to_string())]).into_lua(lua),
        _ => HashMap::from([("ok", "OK")]).into_lua(lua),
    }
}
