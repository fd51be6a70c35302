import type { Logger } from "pino";
import { connectToNats, type NatsOptions } from "./nats/connection.ts";

export interface CoordinatorOptions {
  readonly nats: NatsOptions;
  /** The CA that the replicas share. The coordinator issues its own certificate from it. */
  readonly ca: { readonly certificatePem: string; readonly keyPem: string };
  /** 32 bytes that encrypt what is stored. The replicas share them. */
  readonly stateKey: Uint8Array;
  /** Where this replica keeps binaries and images. */
  readonly cacheDir: string;
  /** `HOST:PORT`. With port 0 the system chooses. */
  readonly listen: string;
  /** `HOST:PORT` at which other replicas reach this one. The default is the listen address. */
  readonly advertise?: string;
  /** A standing coordinator keeps observing and repairing. An embedded one must be the only replica. */
  readonly standing: boolean;
  readonly logger: Logger;
}

export interface Coordinator {
  readonly port: number;
  /** For how long no call has been open and no run active. Zero while there is one. */
  idleMs(): number;
  /** Active runs stay stored, for another replica or the next start to carry on. */
  close(): Promise<void>;
}

export async function startCoordinator(options: CoordinatorOptions): Promise<Coordinator> {
  const connection = await connectToNats(options.nats);
  const started = Date.now();
  return { port: 0, idleMs: () => Date.now() - started, close: () => connection.close() };
}
