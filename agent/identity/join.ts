import { setTimeout as sleep } from "node:timers/promises";
import { KkError, messageOf } from "../../shared/errors.ts";
import { JoinService } from "../../shared/gen/kkctl/v1/access_pb.ts";
import { createClient } from "../../shared/grpc/client.ts";
import { firstAnswering } from "../../shared/grpc/first-answering.ts";
import type { Credentials } from "../../shared/tls/credentials.ts";
import { openAnonymousChannel } from "../../shared/tls/grpc.ts";
import { parseJoinToken } from "../../shared/tls/join-token.ts";
import { acceptCertificate, type IdentityHost, readCredentials, refuseOtherCa, requestCertificate } from "./store.ts";

export interface JoinOptions {
  readonly takeOver: boolean;
  /** For how long to keep trying. At first boot, the network may come up after cloud-init starts. */
  readonly waitSeconds: number;
}

const CALL_TIMEOUT_MS = 20_000;
const RETRY_MS = 2_000;

/** Trades a token for a certificate. */
export async function join(host: IdentityHost, tokenText: string, options: JoinOptions): Promise<Credentials> {
  const { addresses, caPem, secret } = parseJoinToken(tokenText);
  if (!options.takeOver) refuseOtherCa(await readCredentials(host), caPem); // before the token is spent
  const csrPem = await requestCertificate(host);
  const deadline = Date.now() + options.waitSeconds * 1000;
  for (; ; await sleep(RETRY_MS)) {
    try {
      const certificatePem = await ask(addresses, caPem, { secret, csrPem });
      return await acceptCertificate(host, { caPem, certificatePem }, options);
    } catch (caught) {
      if (!(caught instanceof KkError && caught.code === "unreachable") || Date.now() >= deadline) throw caught;
    }
  }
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
