import { create } from "@bufbuild/protobuf";
import { ENCRYPTION_CONFIG } from "../../../shared/encryption.ts";
import { messageOf, problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { type EncryptionFacts, EncryptionFactsSchema } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { ADMIN_KUBECONFIG } from "../../../shared/kubeadm.ts";
import type { ReadHost } from "../../host/host.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { outdatedApiServer } from "./api-server.ts";
import { activeKeyRing, configuredKeyFile } from "./key-file.ts";
import { rewrittenWith } from "./rewrite.ts";

const TIMEOUT_MS = 5000;

/** How far a control plane has come with the keys for Secrets. It has their names, and never a key. */
export async function encryptionFacts(host: ReadHost): Promise<EncryptionFacts | undefined> {
  const configFile = await configuredKeyFile(host);
  if (!configFile && !(await host.stat(ENCRYPTION_CONFIG))) return undefined;
  const facts = create(EncryptionFactsSchema, { configFile });
  try {
    const { keys, writeKey = "" } = await activeKeyRing(host);
    Object.assign(facts, { keys: Object.keys(keys).sort(), writeKey });
  } catch (caught) {
    facts.failure = messageOf(caught);
  }
  if (configFile !== ENCRYPTION_CONFIG) return facts;
  const context = { host, signal: AbortSignal.timeout(TIMEOUT_MS) };
  [facts.restartDue, facts.rewrittenWith] = await Promise.all([
    outdatedApiServer(context).then(Boolean, () => false),
    KubeApi.open(context, ADMIN_KUBECONFIG)
      .then(rewrittenWith)
      .catch(() => undefined),
  ]);
  return facts;
}

/** Finds a file of keys that the API server could not start with again, though it may be running now. */
export function keyFileProblems(facts: EncryptionFacts | undefined): Problem[] {
  if (facts?.configFile !== ENCRYPTION_CONFIG || facts.keys.length > 0) return [];
  return [
    problem({
      code: "cluster-not-ready",
      message: facts.failure || `${ENCRYPTION_CONFIG} is gone, and the API server cannot start again without it`,
      remedy:
        "Do not restart the node. Apply the plan if another control plane has the keys, or else put back your backup.",
    }),
  ];
}
