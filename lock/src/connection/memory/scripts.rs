//! Runs scripts on an embedded Lua 5.4, and converts values as Redis does.

use std::collections::HashMap;

use mlua::{Function, IntoLua, Lua, LuaOptions, StdLib, Value, Variadic};

use super::arguments::number;
use super::reply::{CommandReply, CommandResult};

/// Each call of a script sets `redis.pcall`.
const PRELUDE: &str = "
    redis = {}
    function redis.call(...)
      local reply = redis.pcall(...)
      if type(reply) == 'table' and reply.err then error(reply.err, 0) end
      return reply
    end";

/// An interpreter, and the scripts that it has compiled.
pub(super) struct Scripts {
    lua: Lua,
    by_digest: HashMap<Vec<u8>, Function>,
}

impl Scripts {
    pub(super) fn new() -> Self {
        let libraries = StdLib::MATH | StdLib::STRING | StdLib::TABLE;
        let lua = Lua::new_with(libraries, LuaOptions::new()).expect("cannot start Lua");
        lua.load(PRELUDE).exec().expect("cannot start Lua");
        Self { lua, by_digest: HashMap::new() }
    }

    /// Compiles `source`, and returns its digest.
    pub(super) fn load(&mut self, source: &[u8]) -> CommandResult<Vec<u8>> {
        let source = String::from_utf8_lossy(source);
        let digest = redis::Script::new(&source).get_hash().as_bytes().to_vec();
        let function = self.lua.load(&*source).set_name("script").into_function();
        self.by_digest.insert(digest.clone(), function.map_err(|error| format!("ERR {error}"))?);
        Ok(digest)
    }

    /// Runs `EVALSHA`. The `words` are the number of keys, the keys and the arguments. The script's
    /// own commands go to `run_command`.
    pub(super) fn run(
        &self,
        digest: &[u8],
        words: &[&[u8]],
        mut run_command: impl FnMut(&[&[u8]]) -> CommandResult,
    ) -> CommandResult {
        let script = self.by_digest.get(digest).ok_or("NOSCRIPT No matching script")?;
        let (key_count, words) = words.split_first().ok_or("ERR no number of keys")?;
        let (keys, arguments) =
            words.split_at_checked(number(key_count)?).ok_or("ERR too few keys")?;

        let (lua, globals) = (&self.lua, self.lua.globals());
        let strings = |words: &[&[u8]]| -> mlua::Result<Vec<_>> {
            words.iter().map(|word| lua.create_string(word)).collect()
        };
        let reply = lua.scope(|scope| {
            let pcall = scope.create_function_mut(|lua, values: Variadic<Value>| {
                let words = values.iter().map(to_word).collect::<mlua::Result<Vec<_>>>()?;
                let words = Vec::from_iter(words.iter().map(Vec::as_slice));
                to_lua(lua, run_command(&words).unwrap_or_else(CommandReply::Error))
            })?;
            globals.get::<mlua::Table>("redis")?.set("pcall", pcall)?;
            globals.set("KEYS", strings(keys)?)?;
            globals.set("ARGV", strings(arguments)?)?;
            to_reply(script.call(())?)
        });
        reply.map_err(|error| format!("ERR {error}"))
    }
}

/// Redis's own Lua has one type of number, so there `2.0` is written as `2`, as it is in Rust.
fn to_word(value: &Value) -> mlua::Result<Vec<u8>> {
    match value {
        Value::String(string) => Ok(string.as_bytes().to_vec()),
        Value::Integer(number) => Ok(number.to_string().into_bytes()),
        Value::Number(number) => Ok(number.to_string().into_bytes()),
        _ => Err(mlua::Error::runtime("a command's arguments must be strings or numbers")),
    }
}

fn to_lua(lua: &Lua, reply: CommandReply) -> mlua::Result<Value> {
    match reply {
        CommandReply::Nil => false.into_lua(lua),
        CommandReply::Ok => lua.create_table_from([("ok", "OK")])?.into_lua(lua),
        CommandReply::Integer(number) => number.into_lua(lua),
        CommandReply::Bulk(bytes) => lua.create_string(bytes)?.into_lua(lua),
        CommandReply::Array(items) => {
            let items = items.into_iter().map(|item| to_lua(lua, item));
            items.collect::<mlua::Result<Vec<_>>>()?.into_lua(lua)
        }
        CommandReply::Error(text) => lua.create_table_from([("err", text)])?.into_lua(lua),
    }
}

fn to_reply(value: Value) -> mlua::Result<CommandReply> {
    Ok(match value {
        Value::Boolean(true) => CommandReply::Integer(1),
        Value::Integer(number) => CommandReply::Integer(number),
        Value::Number(number) => CommandReply::Integer(number as i64),
        Value::String(string) => CommandReply::Bulk(string.as_bytes().to_vec()),
        Value::Table(table) if table.contains_key("err")? => CommandReply::Error(table.get("err")?),
        Value::Table(table) if table.contains_key("ok")? => CommandReply::Ok,
        Value::Table(table) => {
            let items = table.sequence_values().map(|item| to_reply(item?));
            CommandReply::Array(items.collect::<mlua::Result<_>>()?)
        }
        _ => CommandReply::Nil,
    })
}
