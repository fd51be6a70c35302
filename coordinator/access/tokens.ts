import { createHash, randomBytes, X509Certificate } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import { KkError } from "../../shared/errors.ts";
import {
  type CreateJoinTokenRequest,
  type JoinGrant,
  JoinGrantSchema,
  type JoinRequest,
  JoinService,
  type JoinToken,
  JoinTokenSchema,
} from "../../shared/gen/kkctl/v1/access_pb.ts";
import { addService } from "../../shared/grpc/server.ts";
import { NodeStore } from "../store/node-store.ts";
import type { Records } from "../store/records.ts";
import { type AccessServices, checkNodeName, signNode } from "./services.ts";

const LONGEST_SECONDS = 30 * 86_400;
/** An expired token is kept for this long, so that its refusal can say why. */
const KEPT_MS = 86_400_000;
/** Anyone may call the join listener, so its limits are tight. */
const LISTENER_OPTIONS = {
  "grpc.max_receive_message_length": 8 * 1024,
  "grpc.max_concurrent_streams": 4,
  "grpc.max_connection_age_ms": 60_000,
  "grpc.max_connection_age_grace_ms": 30_000,
  "grpc.enable_channelz": 0,
};

export async function createToken(
  services: AccessServices,
  { plan, node, lifetimeSeconds }: CreateJoinTokenRequest,
): Promise<{ token: JoinToken; expiresUnixMs: bigint }> {
  if (!services.join) {
    const message = "joining by token needs a standing coordinator with a join port";
    throw new KkError({
      code: "usage",
      message,
      remedy: "Set one up (docs/guides/standing-coordinator.md), or use `kkctl agent sign NODE --plan NAME`.",
    });
  }
  checkNodeName(plan, node);
  if (lifetimeSeconds === 0 || lifetimeSeconds > LONGEST_SECONDS) {
    throw new KkError({ code: "usage", message: "a token lasts 30 days at most", remedy: "Ask for a shorter life." });
  }
  await removeTokens(services, (grant) => Number(grant.expiresUnixMs) + KEPT_MS < Date.now());
  const secret = randomBytes(32);
  const expiresUnixMs = BigInt(Date.now() + lifetimeSeconds * 1000);
  await grantsOf(services).put(keyOf(secret), { plan, node, expiresUnixMs });
  const ca = new X509Certificate(services.ca.certificatePem).raw;
  return { token: create(JoinTokenSchema, { addresses: [...services.join.addresses], ca, secret }), expiresUnixMs };
}

/** Deletes the join tokens that match, and gives their number. */
export async function removeTokens(services: AccessServices, unwanted: (grant: JoinGrant) => boolean): Promise<number> {
  const grants = grantsOf(services);
  const removed = await Promise.all(
    (await grants.keys()).map(async (key) => unwanted(await grants.get(key)) && grants.remove(key).then(() => true)),
  );
  return removed.filter(Boolean).length;
}

/** The server at which a node trades its token for a certificate. */
export function createJoinServer(services: AccessServices): grpc.Server {
  const server = new grpc.Server(LISTENER_OPTIONS);
  addService(server, JoinService, { join: (request) => join(services, request) }, () => undefined);
  return server;
}

async function join(services: AccessServices, { secret, csrPem }: JoinRequest): Promise<{ certificatePem: string }> {
  const grants = grantsOf(services);
  const id = NodeStore.newId();
  const { plan, node } = usable(await grants.get(keyOf(secret)), id);
  const certificatePem = await signNode(services, csrPem, { id, plan, name: node }); // a bad request spends nothing
  await grants.update(keyOf(secret), (grant) => ({ ...usable(grant, id), spentBy: id }));
  await services.store.nodes.enrol(plan, node, id);
  services.logger.info({ plan, node }, "a node joined by token");
  return { certificatePem };
}

function usable(grant: JoinGrant, id: string): JoinGrant {
  const refuse = (why: string): KkError =>
    new KkError({ code: "not-allowed", message: `the token ${why}`, remedy: "Get a new one: `kkctl agent token`." });
  if (grant.node === "") throw refuse("is unknown here, or was revoked");
  if (grant.spentBy !== "" && grant.spentBy !== id) throw refuse("has been used");
  if (Number(grant.expiresUnixMs) < Date.now()) throw refuse("has expired");
  return grant;
}

function grantsOf({ store }: AccessServices): Records<typeof JoinGrantSchema> {
  return store.records("token", JoinGrantSchema);
}

function keyOf(secret: Uint8Array): string {
  return createHash("sha256").update(secret).digest("hex");
}
