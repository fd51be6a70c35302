import { text } from "node:stream/consumers";
import { KkError, messageOf } from "../../shared/errors.ts";
import { JoinService } from "../../shared/gen/kkctl/v1/access_pb.ts";
import { createClient } from "../../shared/grpc/client.ts";
import { firstAnswering } from "../../shared/grpc/first-answering.ts";
import { poll } from "../../shared/poll.ts";
import { type Credentials, describeCertificate } from "../../shared/tls/credentials.ts";
import { openAnonymousChannel } from "../../shared/tls/grpc.ts";
import { parseJoinToken } from "../../shared/tls/join-token.ts";
import {
  acceptCertificate,
  type IdentityHost,
  readCredentials,
  refuseOtherCa,
  requestCertificate,
} from "./identity.ts";

const CALL_TIMEOUT_MS = 20_000;
const RETRY_MS = 2_000;

/** `kk-agent request`: prints a certificate request. The key stays on the node. */
export async function requestCommand(host: IdentityHost): Promise<void> {
  process.stdout.write(await requestCertificate(host));
}

/** `kk-agent enrol [--take-over]`: reads the node's certificate and then the CA's, as PEM, from standard input. */
export async function enrolCommand(host: IdentityHost, options: { readonly takeOver: boolean }): Promise<void> {
  const blocks = (await text(process.stdin)).match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g);
  const [certificatePem, caPem, ...rest] = (blocks ?? []).map((block) => `${block}\n`);
  if (!certificatePem || !caPem || rest.length > 0) {
    const message = "standard input does not hold two certificates, the node's and the CA's";
    throw new KkError({ code: "usage", message, remedy: "Pass on what `kkctl agent sign` prints, unchanged." });
  }
  await acceptCertificate(host, { certificatePem, caPem }, options);
  process.stderr.write(`enrolled as ${describeCertificate(certificatePem).label}\n`);
}

/** `kk-agent join [--take-over] [--wait SECONDS]`: reads a token from standard input. */
export async function joinCommand(host: IdentityHost, options: JoinOptions): Promise<void> {
  const { certificatePem } = await join(host, await text(process.stdin), options);
  process.stderr.write(`enrolled as ${describeCertificate(certificatePem).label}\n`);
}

/** The flags of `kk-agent join`. */
export interface JoinOptions {
  readonly takeOver: boolean;
  /** How long to keep trying. At first boot, the network may come up after cloud-init starts. */
  readonly waitSeconds: number;
}

/** Trades a token for a certificate. */
export async function join(host: IdentityHost, tokenText: string, options: JoinOptions): Promise<Credentials> {
  const { addresses, caPem, secret } = parseJoinToken(tokenText);
  if (!options.takeOver) refuseOtherCa(await readCredentials(host), caPem); // before the token is spent
  const csrPem = await requestCertificate(host);
  let failure: unknown;
  for await (const _ of poll({ intervalMs: RETRY_MS, timeoutMs: options.waitSeconds * 1000 })) {
    try {
      const certificatePem = await ask(addresses, caPem, { secret, csrPem });
      return await acceptCertificate(host, { caPem, certificatePem }, options);
    } catch (caught) {
      if (!(caught instanceof KkError && caught.code === "unreachable")) throw caught;
      failure = caught;
    }
  }
  throw failure;
}

async function ask(
  addresses: readonly string[],
  caPem: string,
  request: { readonly secret: Uint8Array; readonly csrPem: string },
): Promise<string> {
  const address = await firstAnswering(addresses).catch((caught: unknown) => {
    throw unreachable(addresses.join(", "), messageOf(caught));
  });
  const channel = openAnonymousChannel(`dns:${address}`, caPem);
  const client = createClient(JoinService, channel, ({ details }) => unreachable(address, details));
  return (await client.join(request, { timeoutMs: CALL_TIMEOUT_MS }).finally(() => channel.close())).certificatePem;
}

function unreachable(address: string, cause: string): KkError {
  return new KkError({
    code: "unreachable",
    message: `no coordinator under the token's CA answers at ${address}: ${cause}`,
    remedy: "Check that this node can reach that port, and that its clock is right.",
  });
}
