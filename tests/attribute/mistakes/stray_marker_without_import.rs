struct Cart;

impl Cart {
    #[synchronized]
    fn add(&self) {}
}

fn main() {}
