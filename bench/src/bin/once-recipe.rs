//! Connects, locks, unlocks and exits, by the usual recipe.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut recipe = bench::Recipe::connect(&std::env::var("REDIS_LOCK_URL")?)?;
    Ok(recipe.run("lock:once", || ())?)
}
