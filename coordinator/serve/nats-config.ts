import { atLeast, type Version } from "../../shared/values/version.ts";

export const NATS_USER = "coordinator";

export interface NatsSettings {
  /** `HOST:PORT`. With port -1 the system chooses. */
  readonly listen: string;
  readonly storeDir: string;
  readonly password: string;
  /** The server's version. The default is the newest. */
  readonly version?: Version;
}

/** A server's settings. JSON is valid in its configuration language. */
export function natsSettings({
  listen,
  storeDir,
  password,
  version,
}: NatsSettings): { jetstream: Record<string, unknown> } & Record<string, unknown> {
  return {
    listen,
    // Server 2.9 refuses `sync_interval`, and syncs once a minute.
    jetstream: { ...(!version || atLeast(version, 2, 10) ? { sync_interval: "always" } : {}), store_dir: storeDir },
    // Without a named account, servers before 2.9.23 can admit anonymous clients.
    accounts: { KKCTL: { jetstream: "enabled", users: [{ user: NATS_USER, password }] } },
  };
}
