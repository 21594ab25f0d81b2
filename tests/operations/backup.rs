//! The procedures of `docs/operations.md`.

use crate::{
    database::Database,
    support::{
        Api, node,
        postgres::{succeed, tool},
        work,
    },
};

fn names(api: &Api) -> Vec<String> {
    api.verified().into_keys().collect()
}

fn place_kept(api: &Api) -> serde_json::Value {
    api.post_once("/v1/allocations", "key", serde_json::json!({"workloads": [work("kept", 1)]})).expect(201)["id"]
        .clone()
}

#[test]
fn a_sqlite_backup_is_taken_while_serving_and_serves_the_same() {
    let (database, backup) = (Database::sqlite(), Database::sqlite());
    let server = database.serve("");
    server.report([node("a", 8, &[1]), node("b", 8, &[])]);
    let (id, workloads) = (place_kept(&server), server.verified());
    database.execute(&format!("VACUUM INTO '{}'", backup.file().unwrap().display()));
    server.place(work("later", 1)).expect(201);

    backup.assert_sound();
    let restored = backup.serve("");
    assert_eq!(restored.verified(), workloads);
    assert_eq!(place_kept(&restored), id);
    restored.place(work("later", 1)).expect(201);
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn running_replicas_follow_a_database_that_is_restored_to_an_earlier_revision() {
    let database = Database::postgres();
    let [reader, writer, late] = [(); 3].map(|()| database.serve(""));
    writer.report([node("a", 8, &[]), node("b", 8, &[])]);
    let id = place_kept(&writer);
    let dump = writer.dir.path().join("plimsoll.dump");
    succeed(tool("pg_dump").args(["--format=custom", "--dbname", &database.url, "--file"]).arg(&dump));
    let lost = writer.place(work("lost", 7)).expect(201);
    [&reader, &late].iter().for_each(|replica| assert_eq!(names(replica), ["kept", "lost"]));

    succeed(
        tool("pg_restore")
            .args(["--clean", "--if-exists", "--single-transaction", "--dbname", &database.url])
            .arg(&dump),
    );
    assert_eq!(names(&reader), ["kept"]);
    // It fits only in the room that the restore has freed, and brings the pool back to the revision that it had.
    let new = writer.place(work("new", 7)).expect(201);
    assert_eq!(new["revision"], lost["revision"]);
    assert_ne!(new["id"], lost["id"]);
    late.delete("/v1/clusters/c/workloads/lost").problem(404, "not_found");
    [&reader, &writer, &late].iter().for_each(|replica| assert_eq!(names(replica), ["kept", "new"]));
    assert_eq!(place_kept(&late), id);
    database.assert_sound();
}

fn a_store_from_a_newer_release_is_refused(database: &Database) {
    drop(database.serve(""));
    database.execute(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         SELECT 9999, 'later', success, checksum, 0 FROM _sqlx_migrations LIMIT 1",
    );
    let start =
        crate::support::plimsoll().args(["serve", "--listen", "127.0.0.1:0", "--database-url", &database.url]).output();
    let (status, text) = crate::database::outcome(start.unwrap());
    assert!(status == 2 && text.contains("needs a newer release"), "{text}");
}

on_both_stores!(a_store_from_a_newer_release_is_refused);
