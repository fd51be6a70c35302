import type { Server, Socket } from "node:net";
import type { Listener } from "../sockets.ts";

/** Where a service runs: a lab, or the machine's loopback for tests that need no hosts. */
export interface ServiceSite {
  address: string;
  /** Whether it has a network of its own, where listening on every address exposes nothing. */
  isolated: boolean;
  entry: string[];
  listen(server: Server, port?: number): Promise<Listener>;
  dial(address: string, port: number): Promise<Socket>;
  tempDir(prefix?: string): Promise<string>;
}
