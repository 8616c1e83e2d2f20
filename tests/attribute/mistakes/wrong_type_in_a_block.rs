use redis_synchronized::redis_synchronized;

struct Cart {
    id: u64,
}

#[redis_synchronized(key = "a", client = self.id)]
impl Cart {
    #[synchronized]
    fn first(&self) {}

    #[synchronized]
    fn second(&self) {}
}

#[redis_synchronized(key = "a:{self.idd()}")]
impl Cart {
    #[synchronized]
    fn third(&self) {}

    #[synchronized]
    fn fourth(&self) {}
}

#[redis_synchronized(key = self.id)]
impl Cart {
    #[synchronized]
    fn fifth(&self) {}

    #[synchronized]
    fn sixth(&self) {}
}

#[redis_synchronized(key = "a", ttl = self, cancel = self.lokcs)]
impl Cart {
    #[synchronized]
    fn seventh(&self) {}

    #[synchronized]
    fn eighth(&self) {}
}

#[redis_synchronized(key = "a:{self}")]
impl Cart {
    #[synchronized]
    fn ninth(&self) {}

    #[synchronized]
    fn tenth(&self) {}
}

fn main() {}
