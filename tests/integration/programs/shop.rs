// Subjects in Rust. Each mode ends the program.
#[inline(never)]
fn check_out(mode: &str) -> usize {
    match mode {
        "text" => panic!("no stock"),
        "formatted" => panic!("no stock of {} items", mode.len()),
        "index" => mode.as_bytes()[mode.len() + 2].into(),
        "unwrap" => mode.parse::<usize>().unwrap(),
        "caught" => {
            let _ = std::panic::catch_unwind(|| check_out("text"));
            std::process::abort()
        }
        _ => 0,
    }
}

fn main() {
    println!("{}", check_out(&std::env::args().nth(1).unwrap()));
}
