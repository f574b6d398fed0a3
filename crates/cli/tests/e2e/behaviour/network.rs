use std::io::ErrorKind;

use sandtest_sandbox::{Command, Derive, Destination, NetworkFault, Options, Process, View};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Subject, in_pod, output, perl, read_until, started, unless_in_pod};

/// Listens, and answers each connection with how many bytes it sent.
async fn counter(view: &View, address: &str, port: u16) -> Process {
    let script = format!(
        "my ($error, $at) = getaddrinfo('{address}', {port}, {{socktype => SOCK_STREAM}});
         socket(my $server, $at->{{family}}, SOCK_STREAM, 0); bind($server, $at->{{addr}}) or die $!;
         listen($server, 9); print 'ready';
         while (accept(my $client, $server)) {{ local $/; print $client length(<$client>); }}"
    );
    started(view, perl(&script)).await
}

/// Connects, sends `ping`, and prints the answer or the error.
fn caller(host: &str, port: u16) -> Command {
    perl(&format!(
        "my ($error, $to) = getaddrinfo('{host}', {port}, {{socktype => SOCK_STREAM}});
         socket(my $peer, $to->{{family}}, SOCK_STREAM, 0); connect($peer, $to->{{addr}}) or die $!;
         syswrite($peer, 'ping'); shutdown($peer, 1);
         my $answer; print defined(sysread($peer, $answer, 99)) ? $answer : $!, '.';"
    ))
}

#[tokio::test]
async fn ports_are_private_and_dialled_on_either_ip_version() {
    let (first, second) = (Subject::start().await, Subject::start().await);
    let _servers = [counter(&first.view, "0.0.0.0", 80).await, counter(&second.view, "::1", 80).await];
    for Subject { sandbox, .. } in [&first, &second] {
        assert_eq!(sandbox.listening_ports().await.unwrap(), [80]);
        let mut stream = sandbox.dial(80).await.unwrap();
        stream.write_all(&vec![b'x'; 2 << 20]).await.unwrap();
        stream.shutdown().await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        assert_eq!(answer, "2097152");
        assert_eq!(sandbox.dial(81).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
}

/// The addresses are those set aside for documentation, and the sandbox has no device to send them on.
#[tokio::test]
async fn every_outgoing_connection_is_handed_over_with_its_name() {
    let declared_ports = if in_pod() { vec![80, 6379] } else { Vec::new() };
    let Subject { sandbox, view, .. } =
        &Subject::with(Options { declared_ports, ..Options::default() }).await;
    let _app_on_the_same_port = counter(view, if in_pod() { "127.0.0.1" } else { "0.0.0.0" }, 80).await;
    for (host, port) in [("api.example.test", 80), ("db", 6379), ("192.0.2.7", 80), ("2001:db8::7", 8443)] {
        if in_pod() && host.parse::<std::net::IpAddr>().is_ok() {
            unless_in_pod(
                sandbox.connect(Destination { host: host.to_owned(), port }).await,
                "literal address",
            );
            continue;
        }
        let mut process = view.spawn(caller(host, port)).await.unwrap();
        let (destination, mut stream) = sandbox.accept_outbound().await.unwrap();
        assert_eq!(destination, Destination { host: host.to_owned(), port });
        let mut sent = String::new();
        stream.read_to_string(&mut sent).await.unwrap();
        stream.write_all(sent.replace('i', "o").as_bytes()).await.unwrap();
        drop(stream);
        assert_eq!(read_until(&mut process, ".").await, "pong.");
    }
}

#[tokio::test]
async fn a_refusal_arrives_as_a_reset() {
    let Subject { sandbox, view, .. } = &Subject::start().await;
    let mut process = view.spawn(caller("api.example.test", 443)).await.unwrap();
    let (_, mut stream) = sandbox.accept_outbound().await.unwrap();
    stream.read_to_end(&mut Vec::new()).await.unwrap();
    stream.reset();
    assert_eq!(read_until(&mut process, ".").await, "Connection reset by peer.");
}

#[tokio::test]
async fn an_offline_view_reaches_not_even_the_loopback() {
    let Subject { view, .. } = &Subject::start().await;
    let _server = counter(view, "127.0.0.1", 8080).await;
    assert_eq!(output(view, caller("127.0.0.1", 8080)).await.stdout.text(), "4.");
    let offline = view.derive(&Derive { offline: true, ..Derive::default() }).await;
    let Some(offline) = unless_in_pod(offline, "cannot take a view's network away") else { return };
    let derived_again = offline.derive(&Derive::default()).await.unwrap();
    for view in [offline, derived_again] {
        assert!(
            output(&view, caller("127.0.0.1", 8080)).await.stderr.text().contains("Network is unreachable")
        );
    }
}

#[tokio::test]
async fn a_port_that_is_down_refuses_all_but_our_own_connections() {
    let Subject { sandbox, view, .. } = &Subject::start().await;
    let _server = counter(view, "127.0.0.1", 8080).await;
    let Some(()) = unless_in_pod(sandbox.set_fault(8080, Some(NetworkFault::Down)).await, "packet filter")
    else {
        return;
    };
    assert!(output(view, caller("127.0.0.1", 8080)).await.stderr.text().contains("Connection refused"));
    drop(sandbox.dial_past_faults(8080).await.unwrap());
    sandbox.set_fault(8080, None).await.unwrap();
    assert_eq!(output(view, caller("127.0.0.1", 8080)).await.stdout.text(), "4.");
}
