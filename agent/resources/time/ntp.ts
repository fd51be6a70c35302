import { randomBytes } from "node:crypto";
import { createSocket } from "node:dgram";
import { lookup } from "node:dns/promises";
import { once } from "node:events";

const PACKET_BYTES = 48;
/** Version 4, from a client. */
const REQUEST = 0x23;
const SECONDS_FROM_1900 = 2_208_988_800;
const WAIT_MS = 1000;
const TRIES = 3;

/** How far a server's clock is ahead of this node's, or why it gives no time. */
export type NtpAnswer = { readonly server: string } & (
  | { readonly aheadSeconds: number }
  | { readonly fault: "has no address" | "does not answer" | "does not know the time itself" }
);

/** Asks a server for the time as an SNTP client does (RFC 4330). It changes nothing, and needs no daemon. */
export async function askForTime(server: string, signal: AbortSignal, port = 123): Promise<NtpAnswer> {
  const addresses = await lookup(server, { all: true }).catch(() => []);
  if (addresses.length === 0) return { server, fault: "has no address" };
  for (let attempt = 0; attempt < TRIES; attempt++) {
    const asked = addresses.map(({ address, family }) => exchange(address, family, port, signal));
    const reply = await Promise.any(asked).catch(() => signal.throwIfAborted());
    if (!reply) continue;
    const [leap, stratum] = [reply.readUInt8(0) >> 6, reply.readUInt8(1)];
    if (leap === 3 || stratum === 0 || stratum > 15) return { server, fault: "does not know the time itself" };
    // The seconds wrap in 2036, and a signed difference holds across that.
    return { server, aheadSeconds: (reply.readUInt32BE(40) - SECONDS_FROM_1900 - Math.floor(Date.now() / 1000)) | 0 };
  }
  return { server, fault: "does not answer" };
}

async function exchange(address: string, family: number, port: number, signal: AbortSignal): Promise<Buffer> {
  const socket = createSocket(family === 6 ? "udp6" : "udp4");
  const request = Buffer.concat([Buffer.of(REQUEST), Buffer.alloc(39), randomBytes(8)]);
  const waiting = { signal: AbortSignal.any([signal, AbortSignal.timeout(WAIT_MS)]) };
  try {
    socket.send(request, port, address);
    const [reply] = (await once(socket, "message", waiting)) as [Buffer];
    if (reply.length >= PACKET_BYTES && reply.subarray(24, 32).equals(request.subarray(40))) return reply;
    throw new Error("the reply is not to this request");
  } finally {
    socket.close();
  }
}
