//! The engines' only way out: an HTTPS proxy that reaches the package registries.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

const REGISTRIES: [&str; 3] = ["conda.anaconda.org:443", "pypi.org:443", "files.pythonhosted.org:443"];

/// Serves `listener` until this process ends, and returns the value for `HTTPS_PROXY`.
pub fn serve(listener: TcpListener) -> String {
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || tunnel(&client));
        }
    });
    url
}

fn tunnel(mut client: &TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(client);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let wanted = head.first().and_then(|line| line.strip_prefix("CONNECT ")?.split(' ').next());
    let Some(registry) = wanted.filter(|wanted| REGISTRIES.contains(wanted)) else {
        return client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n");
    };
    let server = TcpStream::connect(registry)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut reader, &mut &server).and(server.shutdown(Shutdown::Both)));
        io::copy(&mut &server, &mut client).and(client.shutdown(Shutdown::Both))
    })
}
