fn main() {
    // `sqlx::migrate!` embeds the folder, but does not notice a new file in it.
    println!("cargo:rerun-if-changed=migrations");
}
