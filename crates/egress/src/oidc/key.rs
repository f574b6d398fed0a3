//! An issuer's signing key, and its tokens.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chacha20::ChaCha8Rng;
use chacha20::rand_core::SeedableRng;
use parking_lot::Mutex;
use rsa::PrivateKey;
use rsa::sha2::Sha256;
use rsa::traits::PublicKeyParts;
use serde_json::{Map, Value, json};

const BITS: usize = 2048;
const MAX_CACHED_KEYS: usize = 1024;

/// It is derived from the issuer's URL, so it is no secret. That way every process and every run has the same one,
/// and an app that has cached the public key can go on using it.
pub(super) struct Key {
    id: String,
    private: PrivateKey,
}

impl Key {
    /// Finding the primes takes a fraction of a second, so the key is kept.
    pub fn of(issuer: &str) -> rsa::Result<Arc<Self>> {
        static KEYS: LazyLock<Mutex<HashMap<String, Arc<Key>>>> = LazyLock::new(Mutex::default);
        let mut keys = KEYS.lock();
        if let Some(key) = keys.get(issuer) {
            return Ok(key.clone());
        } else if keys.len() >= MAX_CACHED_KEYS {
            keys.clear();
        }
        let seed = blake3::hash(issuer.as_bytes());
        let private = PrivateKey::new(&mut ChaCha8Rng::from_seed(seed.into()), BITS)?;
        let key = Arc::new(Self { id: seed.to_hex()[..16].to_owned(), private });
        keys.insert(issuer.to_owned(), key.clone());
        Ok(key)
    }

    /// The public key as a JWK.
    pub fn public(&self) -> Value {
        let [n, e] =
            [self.private.n_bytes(), self.private.e_bytes()].map(|bytes| URL_SAFE_NO_PAD.encode(bytes));
        json!({ "kty": "RSA", "use": "sig", "alg": "RS256", "kid": self.id, "n": n, "e": e })
    }

    pub fn sign(&self, claims: Map<String, Value>) -> rsa::Result<String> {
        let parts = [json!({ "alg": "RS256", "typ": "JWT", "kid": self.id }), claims.into()];
        let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = self.private.pkcs1v15_sign::<Sha256>(signed.as_bytes())?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }

    /// The claims of a token that this key has signed.
    pub fn verify(&self, token: &str) -> Option<Map<String, Value>> {
        let (signed, signature) = token.rsplit_once('.')?;
        let signature = URL_SAFE_NO_PAD.decode(signature).ok()?;
        self.private.as_public_key().pkcs1v15_verify::<Sha256>(signed.as_bytes(), &signature).ok()?;
        unverified_claims(token)
    }
}

pub(super) fn unverified_claims(token: &str) -> Option<Map<String, Value>> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}
