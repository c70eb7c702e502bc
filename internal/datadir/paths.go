package datadir

// These are the paths in a server's data directory that several packages use. Snapshots hold them too.
const (
	StoreFile = "server/db/state.db"
	// DatastoreFile says that the cluster is in a datastore instead.
	DatastoreFile     = "server/datastore.json"
	TokenFile         = "server/node-token"
	TLSFolder         = "server/tls"
	AuthorityFile     = TLSFolder + "/server-ca.crt"
	ServiceKeyFile    = TLSFolder + "/service.key"
	ServingKeyFile    = TLSFolder + "/serving.key"
	CredentialsFolder = "server/cred"
	EncryptionKeyFile = CredentialsFolder + "/encryption.key"
)
