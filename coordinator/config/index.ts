export { readBackup, readPassphrase, sealBackup } from "./backup-file.ts";
