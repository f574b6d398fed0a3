//! Logging in to MySQL on the client's behalf.
//!
//! MySQL's clients never give away their password, so this works for the accounts that the configuration names.

use std::io;

use bytes::Buf;
use mysql_common::constants::CapabilityFlags;
use mysql_common::crypto::encrypt;
use mysql_common::scramble::{scramble_native, scramble_sha256};
use sandtest_sandbox::Connection;
use sandtest_spec::config::Mysql;
use tokio::io::AsyncWriteExt;

use super::{HEADER_BYTES, OK, PACKETS, packet};

const MORE_DATA: u8 = 1;
const SWITCH_PLUGIN: u8 = 0xfe;
const SHA2_PLUGIN: &[u8] = b"caching_sha2_password";
const PUBLIC_KEY_PLEASE: u8 = 2;
const PASSWORD_IS_CACHED: u8 = 3;
const PASSWORD_IS_NEEDED: u8 = 4;
/// Where the user's name starts in the client's response to the greeting.
const USER_OFFSET: usize = 32;

pub(super) struct Login {
    /// The client's response to the greeting, before and after its proof of the password.
    response: [Vec<u8>; 2],
    password: Vec<u8>,
}

/// What a server wants a proof of the password for.
struct Challenge {
    plugin: Vec<u8>,
    nonce: Vec<u8>,
}

impl Login {
    /// Logs the client in. It returns `None`, and leaves the rest to the two, if the account is not one of ours.
    pub async fn open(
        settings: &Mysql,
        client: &mut Connection,
        server: &mut Connection,
    ) -> io::Result<Option<Self>> {
        let mut greeting = PACKETS.read(server).await?;
        let challenge = Challenge::of_greeting(&mut greeting);
        client.write_all(&greeting).await?;
        let response = PACKETS.read(client).await?;
        let (Some(challenge), Some(login)) = (challenge, Self::parse(&response[HEADER_BYTES..], settings))
        else {
            return server.write_all(&response).await.map(|()| None);
        };

        // Asking again is simpler than finding out which plug-in the client has used.
        let request = [&[SWITCH_PLUGIN], &*challenge.plugin, &[0], &challenge.nonce, &[0]].concat();
        client.write_all(&packet(2, &request)).await?;
        let proof = PACKETS.read(client).await?;
        let is_right = proof[HEADER_BYTES..] == challenge.proof(&login.password);
        let password = if is_right { &login.password } else { &proof };
        let expects_cache_status = challenge.plugin == SHA2_PLUGIN && !login.password.is_empty();
        let verdict = login.prove(password, server, challenge).await?;
        let is_accepted = verdict.first() == Some(&OK);
        let packets = if is_accepted && expects_cache_status {
            [packet(4, &[MORE_DATA, PASSWORD_IS_CACHED]), packet(5, &verdict)].concat()
        } else {
            packet(4, &verdict)
        };
        client.write_all(&packets).await?;
        Ok(is_accepted.then_some(login))
    }

    pub async fn resume(&self, server: &mut Connection) -> io::Result<()> {
        let challenge = Challenge::of_greeting(&mut PACKETS.read(server).await?);
        match self.prove(&self.password, server, challenge.ok_or(io::ErrorKind::InvalidData)?).await?[..] {
            [OK, ..] => Ok(()),
            _ => Err(io::Error::other("the new MySQL refuses the login")),
        }
    }

    fn parse(response: &[u8], settings: &Mysql) -> Option<Self> {
        let user = response.get(USER_OFFSET..)?.split(|&byte| byte == 0).next()?;
        let (before, rest) = response.split_at_checked(USER_OFFSET + user.len() + 1)?;
        let (&length, rest) = rest.split_first()?;
        let after = rest.get(usize::from(length)..)?;
        let is_known = user == b"root" || user == settings.user.as_bytes();
        is_known.then(|| Self {
            response: [before.into(), after.into()],
            password: settings.password.clone().into(),
        })
    }

    /// Responds to the server's challenges, and returns its last packet: OK or an error.
    async fn prove(
        &self,
        password: &[u8],
        server: &mut Connection,
        mut challenge: Challenge,
    ) -> io::Result<Vec<u8>> {
        let ([before, after], proof) = (&self.response, challenge.proof(password));
        let length = u8::try_from(proof.len()).map_err(io::Error::other)?;
        server.write_all(&packet(1, &[before, &[length][..], &proof, after].concat())).await?;
        loop {
            let reply = PACKETS.read(server).await?;
            let response = match &reply[HEADER_BYTES..] {
                [SWITCH_PLUGIN, rest @ ..] => {
                    challenge = Challenge::of_switch(rest);
                    challenge.proof(password)
                }
                [MORE_DATA, PASSWORD_IS_CACHED] => continue,
                [MORE_DATA, PASSWORD_IS_NEEDED] => vec![PUBLIC_KEY_PLEASE],
                [MORE_DATA, key @ ..] => challenge.encrypt(password, key)?,
                verdict => return Ok(verdict.into()),
            };
            server.write_all(&packet(reply[3].wrapping_add(1), &response)).await?;
        }
    }
}

impl Challenge {
    /// Also takes TLS and compression off the greeting's offer, since they would hide the traffic.
    fn of_greeting(greeting: &mut [u8]) -> Option<Self> {
        let version_bytes = greeting.iter().skip(HEADER_BYTES).position(|&byte| byte == 0)?;
        // The fields after the server's version and the connection's id.
        let (fields, rest) =
            greeting.get_mut(HEADER_BYTES + version_bytes + 5..)?.split_at_mut_checked(40)?;
        let hiding = CapabilityFlags::CLIENT_SSL
            | CapabilityFlags::CLIENT_COMPRESS
            | CapabilityFlags::CLIENT_ZSTD_COMPRESSION_ALGORITHM;
        for (index, mask) in [9, 10, 14, 15].into_iter().zip(hiding.bits().to_le_bytes()) {
            fields[index] &= !mask;
        }
        let plugin = rest.split(|&byte| byte == 0).next()?.into();
        Some(Self { plugin, nonce: [&fields[..8], &fields[27..39]].concat() })
    }

    fn of_switch(mut request: &[u8]) -> Self {
        let plugin = request.split(|&byte| byte == 0).next().unwrap_or_default().to_vec();
        request.advance(request.len().min(plugin.len() + 1));
        Self { plugin, nonce: request.strip_suffix(&[0]).unwrap_or(request).into() }
    }

    /// An empty password has an empty proof.
    fn proof(&self, password: &[u8]) -> Vec<u8> {
        if self.plugin == SHA2_PLUGIN {
            scramble_sha256(&self.nonce, password).map(Vec::from).unwrap_or_default()
        } else {
            scramble_native(&self.nonce, password).map(Vec::from).unwrap_or_default()
        }
    }

    fn encrypt(&self, password: &[u8], key: &[u8]) -> io::Result<Vec<u8>> {
        // The library panics on a malformed key, or on a password that is too long for it.
        let masked: Vec<_> =
            password.iter().chain([&0]).zip(self.nonce.iter().cycle()).map(|(a, b)| a ^ b).collect();
        std::panic::catch_unwind(|| encrypt(&masked, key)).map_err(|_| io::ErrorKind::InvalidData.into())
    }
}
