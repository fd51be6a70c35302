import { receiveChunks } from "../../shared/blobs/chunks.ts";
import { DOCKER_STEP } from "../../shared/docker/names.ts";
import { toKkError } from "../../shared/errors.ts";
import type { AgentService } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import type { Handlers } from "../../shared/grpc/server.ts";
import type { Engine } from "../engine/engine.ts";
import { inspect } from "../engine/inspect.ts";
import { refuseHarmfulSteps } from "../engine/steps.ts";
import { describeCluster, describeNode } from "../facts/adoption.ts";
import { hostArch } from "../facts/host.ts";
import { listSnapshotFiles, readSnapshotFile } from "../resources/backup/snapshots.ts";
import { memoOf } from "../resources/docker/state.ts";
import type { NodeStore } from "../state/store.ts";
import { readKubeconfig } from "../system/kubernetes/api.ts";
import { signClientCertificate } from "../system/kubernetes/signing.ts";
import { NodeObserver } from "./node-state.ts";
import type { Peers } from "./peers.ts";
import { dialPorts, type PortHolder } from "./ports.ts";
import { typedCalls } from "./typed-calls.ts";

/** The handlers of the agent's gRPC service. */
export function agentHandlers(
  store: NodeStore,
  engine: Engine,
  ports: PortHolder,
  peers: Peers,
): Handlers<typeof AgentService, unknown> {
  const { host, blobs } = store;
  const { ledger } = store.journal;
  const observer = new NodeObserver(store, engine);

  return {
    getFacts: async (request) => ({
      facts: request.archOnly
        ? { host: { arch: hostArch(), clockUnixMs: BigInt(Date.now()) } }
        : await observer.facts(request),
    }),
    async inspect(request, { signal }) {
      const answer = await inspect(ledger, request, { host: host.view(), signal });
      await refuseHarmfulSteps(request.steps, { host, blobs, ledger }).catch((caught: unknown) => {
        const { problems } = toKkError(caught);
        // A step may have reported the same problem.
        answer.problems.push(
          ...problems.filter(({ message }) => !answer.problems.some((known) => known.message === message)),
        );
      });
      return answer;
    },
    async getNodeState({ checks, snapshotFolder }, { signal }) {
      const facts = await observer.facts({ programs: [], folders: [] });
      const [condition, upkeep] = await Promise.all([
        observer.condition(facts, checks, signal),
        observer.upkeep(snapshotFolder),
      ]);
      return { facts: { ...facts, upkeep }, ...condition };
    },
    async *runTask(request, { peer, signal }) {
      await ports.close();
      yield* engine.submit(request, peer).follow(signal);
    },
    async confirm({ header }, { peer }) {
      await engine.confirm(header, peer);
      return {};
    },

    async stopTask({ header }) {
      engine.cancel(header);
      return {};
    },

    getTask: ({ id }) => engine.report(id),

    async endRun({ header }) {
      await engine.endRun(header);
      return {};
    },

    findMissingBlobs: async ({ digests }) => ({ digests: await blobs.missing(digests) }),
    async putBlob(chunks) {
      await receiveChunks(blobs, chunks);
      return {};
    },
    grantBlob: (request) => peers.grant(request),
    async fetchBlob(request, { signal }) {
      await peers.fetch(request, signal);
      return {};
    },

    holdPorts: async (request) => ({
      taken: await ports.hold(request.ports, request.seconds),
      answering: await ports.answer(request.udp),
    }),
    dialPorts: async ({ targets: tcp, udp, timeoutMs }, { signal }) => {
      const [failed, failedUdp] = await Promise.all([
        dialPorts(tcp, timeoutMs, signal),
        dialPorts(udp, timeoutMs, signal, "udp"),
      ]);
      return { failed, failedUdp };
    },
    async probeRegistries(request, { signal }) {
      // The proof's HTTP client is loaded only on nodes that use it.
      const { probeRegistries } = await import("../proof/prove.ts");
      const { claims } = memoOf(ledger.get(DOCKER_STEP));
      return { results: await probeRegistries(request, { host: host.view(), signal }, claims) };
    },

    ...typedCalls(engine, ports),
    getClusterAccess: ({ kubeconfig }) => readKubeconfig(host, kubeconfig),
    signClientCertificate: async (request, { signal }) => ({
      certificatePem: await signClientCertificate(request, { host, signal }),
    }),
    async getDiagnostics(request, { signal }) {
      const { gatherDiagnostics } = await import("./diagnostics.ts");
      const facts = await observer.facts({ programs: [], folders: [] });
      return { files: await gatherDiagnostics(request, store, facts, signal) };
    },
    describeNode: async (request, { signal }) => ({ node: await describeNode(request, { host, signal }) }),
    describeCluster: async (_, { signal }) => ({ cluster: await describeCluster({ host, signal }) }),
    listSnapshotFiles: async ({ folder }) => ({ snapshots: await listSnapshotFiles(host, folder) }),
    readSnapshotFile: ({ folder, name }) => readSnapshotFile(host, folder, name),
  };
}
