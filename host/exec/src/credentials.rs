//! Hands the proxy what the reach keeps outside the jail, and makes the jail trust the proxy.

use crate::cli_folder::{UsersLock, save};
use crate::{Error, Result};
use bridge_base::failure::AtPath;
use bridge_base::{files, placeholder};
use bridge_policy::Reach;
use bridge_policy::credentials::{ALL_ROOTS, EXTRA_ROOTS, Stored};
use bridge_proxy::{Authority, Guard, Key, SignIn, Store, Tokens, Vault};
use serde_json::Value;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

/// None if the proxy has no request to read.
pub fn vault(reach: &Reach) -> Result<Option<Vault>> {
    let (credentials, Some(adapter)) = (reach.credentials(), reach.adapter()) else { return Ok(None) };
    if !credentials.is_guarded() {
        return Ok(None);
    }
    let authority = Authority::new(credentials.system_roots.clone(), &credentials.users_roots).map_err(Error::Proxy)?;
    let write = |name: &str, first: Option<&std::path::Path>| {
        let mut file = files::private().write(true).create_new(true).open(reach.tmp().join(name))?;
        first.map(|roots| io::copy(&mut File::open(roots)?, &mut file)).transpose()?;
        file.write_all(format!("\n{}", authority.extra_roots()).as_bytes())
    };
    write(EXTRA_ROOTS, None).and_then(|()| write(ALL_ROOTS, credentials.system_roots.as_deref())).at(reach.tmp())?;

    let keys = credentials.held.iter().map(|it| Key {
        real: it.real.clone(),
        placeholder: it.placeholder.clone(),
        route: it.route.clone(),
    });
    let sign_ins = credentials.sign_ins.iter().map(|it| SignIn {
        store: Arc::new(UsersStore(it.clone(), Mutex::default())),
        token_urls: it.token_urls.clone(),
        first: Tokens { access: it.access.clone(), refresh: it.refresh.clone(), id: None, expires: None },
    });
    let declared = &adapter.manifest.credentials;
    let guard = Guard {
        hosts: credentials.guarded.clone(),
        trusting: credentials.trusting.clone(),
        accepted: credentials.accepted.clone(),
        without_cookies: adapter.manifest.hosts.clone(),
        headers: declared.headers.iter().chain(declared.keys.iter().flat_map(|it| &it.headers)).cloned().collect(),
        issued: declared.issued.clone(),
    };
    Ok(Some(Vault::new(keys.collect(), sign_ins.collect(), guard, authority)))
}

/// With tokens that could not be saved, after the access token that they replace.
struct UsersStore(Stored, Mutex<Option<(String, Tokens)>>);

impl UsersStore {
    fn tree(&self) -> io::Result<Value> {
        self.0
            .keyring
            .as_ref()
            .map_or_else(|| files::read_json(&self.0.file), |entry| Ok(serde_json::from_str(&entry.read()?)?))
    }
}

impl Store for UsersStore {
    fn is_quick(&self) -> bool {
        self.0.keyring.is_none()
    }

    fn read(&self) -> io::Result<Tokens> {
        let (tree, shape) = (self.tree()?, &self.0.shape);
        let at = |path: &String| tree.pointer(&format!("/{path}"));
        let text = |path: &String| at(path)?.as_str().filter(|it| !it.is_empty()).map(str::to_owned);
        let access = text(&shape.access).ok_or_else(|| io::Error::other("the user has signed out"))?;
        if let Some((_, unsaved)) =
            self.1.lock().unwrap_or_else(PoisonError::into_inner).as_ref().filter(|it| it.0 == access)
        {
            return Ok(unsaved.clone());
        }
        let stated = shape.expires_ms.as_ref().and_then(|path| at(path)?.as_f64()).map(|ms| (ms / 1000.0) as i64);
        Ok(Tokens {
            expires: stated.or_else(|| placeholder::expiry(&access)),
            refresh: text(&shape.refresh),
            id: shape.id.as_ref().and_then(text),
            access,
        })
    }

    fn lock(&self) -> io::Result<Box<dyn Send>> {
        // Runs take turns by the folder, which works for a CLI that has no lock of its own.
        let folder = self.0.file.parent().unwrap_or(&self.0.file);
        let turn = File::open(folder)?;
        turn.lock()?;
        // A refresh that could not be saved would sign the user out.
        files::check_writable(folder)?;
        // A lock that is not given up in time is stale, and the CLI would go ahead too.
        Ok(Box::new((Vec::from_iter(self.0.locks.iter().filter_map(|lock| UsersLock::take(lock))), turn)))
    }

    fn save(&self, tokens: &Tokens) -> io::Result<()> {
        let (mut tree, shape) = (self.tree()?, &self.0.shape);
        let old = tree.pointer(&format!("/{}", shape.access)).and_then(Value::as_str).unwrap_or_default();
        *self.1.lock().unwrap_or_else(PoisonError::into_inner) = Some((old.into(), tokens.clone()));
        let fields = [
            (Some(&shape.access), Some(tokens.access.clone().into())),
            (Some(&shape.refresh), tokens.refresh.clone().map(Value::from)),
            (shape.id.as_ref(), tokens.id.clone().map(Value::from)),
            (shape.expires_ms.as_ref(), tokens.expires.map(|seconds| seconds.saturating_mul(1000).into())),
            (shape.refreshed_at.as_ref(), Some(bridge_base::now().into())),
        ];
        for (path, value) in fields.into_iter().filter_map(|(path, value)| path.zip(value)) {
            let (parent, name) =
                path.rsplit_once('/').map_or((String::new(), &**path), |(it, name)| (format!("/{it}"), name));
            let table = tree.pointer_mut(&parent).and_then(Value::as_object_mut);
            table.ok_or_else(|| io::Error::other("the user has signed out"))?.insert(name.into(), value);
        }
        match &self.0.keyring {
            Some(entry) => entry.write(&tree.to_string()),
            None => {
                let content = serde_json::to_vec_pretty(&tree)?;
                // A file that is mounted into a container cannot be replaced, and a full disk has no room for another.
                let in_place = || {
                    let mut file = File::options().write(true).open(&self.0.file)?;
                    file.write_all(&content).and_then(|()| file.set_len(content.len() as u64))
                };
                save(&self.0.file, &content).or_else(|_| in_place())
            }
        }
    }
}
