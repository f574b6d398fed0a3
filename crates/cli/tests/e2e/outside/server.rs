//! An HTTPS server on loopback that plays the real host.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::NamedTempFile;

use crate::support::Project;

const NAME: &str = "host.sandtest.internal";

/// Writes the answer to a request, which it gets whole. The connection then closes.
type Answer = dyn Fn(&str, &mut dyn Write) -> io::Result<()> + Send + Sync;

pub struct Server {
    address: SocketAddr,
    /// Its self-signed certificate, in PEM.
    pub certificate: NamedTempFile,
    requests: Arc<Mutex<Vec<String>>>,
    stopping: Arc<AtomicBool>,
    accepting: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(answer: impl Fn(&str, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let identity = rcgen::generate_simple_self_signed([NAME.to_owned()]).unwrap();
        let certificate = NamedTempFile::new().unwrap();
        std::fs::write(&certificate, identity.cert.pem()).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "the other provider needs a large C build")]
        let config = ServerConfig::builder().with_no_client_auth();
        let config = Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (requests, stopping) = (Arc::<Mutex<_>>::default(), Arc::<AtomicBool>::default());
        let (answer, seen, stop) = (Arc::new(answer), requests.clone(), stopping.clone());
        let accepting = thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !stop.load(Ordering::SeqCst)) {
                let (config, answer, seen) = (config.clone(), answer.clone(), seen.clone());
                thread::spawn(move || serve(config, socket, &*answer, &seen));
            }
        });
        Self { address, certificate, requests, stopping, accepting: Some(accepting) }
    }

    /// Its host and port, as a sandbox names them.
    pub fn host(&self) -> String {
        format!("{NAME}:{}", self.address.port())
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    /// sandtest, on a host that trusts this server.
    pub fn sandtest(&self, project: &Project, arguments: &[&str]) -> Command {
        let mut command = project.command(arguments);
        command.env("SSL_CERT_FILE", self.certificate.path());
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        TcpStream::connect(self.address).unwrap();
        self.accepting.take().unwrap().join().unwrap();
    }
}

fn serve(
    config: Arc<ServerConfig>,
    socket: TcpStream,
    answer: &Answer,
    seen: &Mutex<Vec<String>>,
) -> io::Result<()> {
    let mut reader = BufReader::new(StreamOwned::new(ServerConnection::new(config).unwrap(), socket));
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") && reader.read_line(&mut request)? > 0 {}
    let length =
        request.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.by_ref().take(length.unwrap_or(0)).read_to_string(&mut request)?;
    seen.lock().unwrap().push(request.clone());

    let stream = reader.get_mut();
    answer(&request, stream)?;
    stream.conn.send_close_notify();
    stream.flush()
}

/// Answers with the request itself.
pub fn echo(request: &str, client: &mut dyn Write) -> io::Result<()> {
    write!(
        client,
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{request}",
        request.len()
    )
}
