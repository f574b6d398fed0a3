use std::fs;
use std::os::unix::fs::symlink;

use super::*;

#[tokio::test]
async fn a_stubs_file_may_be_a_link_but_not_become_one() {
    let folder = tempfile::tempdir().unwrap();
    let [named, real, other] = ["named", "real", "other"].map(|name| folder.path().join(name));
    fs::write(&real, "answer").unwrap();
    fs::write(&other, "private").unwrap();
    symlink(&real, &named).unwrap();
    let fixture = Fixture::new(false).await;
    fixture.stub_with("GET /", ResponseBody::File(named.into()));
    let mut client = fixture.connect().await;
    send(&mut client, "GET / HTTP/1.1\r\n\r\n").await;
    read_until(&mut client, "answer").await;

    fs::remove_file(&real).unwrap();
    symlink(&other, &real).unwrap();
    send(&mut client, "GET / HTTP/1.1\r\n\r\n").await;
    assert!(read_rest(&mut client).await.is_err());
    assert!(fixture.journal()[1].contains("a symbolic link has been put in its way"));
}
