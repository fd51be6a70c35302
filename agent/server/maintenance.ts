import { randomUUID } from "node:crypto";
import { basename, dirname } from "node:path";
import type { Readable } from "node:stream";
import { create } from "@bufbuild/protobuf";
import { formatSums, glibcVersions, releaseIdOf } from "../../shared/agent-release.ts";
import { KkError } from "../../shared/errors.ts";
import {
  type AgentCareService,
  type AgentRelease,
  AgentReleaseSchema,
} from "../../shared/gen/kkctl/v1/agent_care_pb.ts";
import type { Handlers } from "../../shared/grpc/server.ts";
import { PRODUCT_VERSION } from "../../shared/product.ts";
import { describeCertificate, type LiveCredentials } from "../../shared/tls/credentials.ts";
import { archOf } from "../../shared/values/arch.ts";
import type { Host } from "../host/host.ts";
import { agentFolder } from "../system/os.ts";
import { acceptCertificate, requestCertificate } from "./identity.ts";

const RELEASES = `${agentFolder()}/releases`;

/** The handlers of the calls that renew the agent's certificate and upgrade its program. */
export function maintenanceHandlers(
  host: Host,
  credentials: LiveCredentials,
  readBlob: (digest: string) => Readable,
): Handlers<typeof AgentCareService, unknown> {
  const upgrade = new SelfUpgrade(host, readBlob);
  return {
    requestCertificate: async () => ({ csrPem: await requestCertificate(host) }),
    async installCertificate({ certificatePem }) {
      const { caPem, certificatePem: current } = credentials.current;
      if (describeCertificate(certificatePem).identity?.name !== describeCertificate(current).identity?.name) {
        const message = "the new certificate is another node's";
        throw new KkError({ code: "credentials-invalid", message, remedy: "Run `kkctl agent renew` again." });
      }
      credentials.replace(await acceptCertificate(host, { caPem, certificatePem }, { takeOver: false }));
      return {};
    },
    getRelease: async () => ({ release: await upgrade.describe() }),
    tryRelease: ({ digests, trialSeconds }) => upgrade.try(digests, trialSeconds).then(() => ({})),
    keepRelease: ({ id }) => upgrade.keep(id).then(() => ({})),
  };
}

/** Replaces the agent's own program. deploy/install-agent.sh does the switching, as it does over SSH. */
class SelfUpgrade {
  readonly #host: Host;
  readonly #readBlob: (digest: string) => Readable;
  readonly #process = randomUUID();

  constructor(host: Host, readBlob: (digest: string) => Readable) {
    this.#host = host;
    this.#readBlob = readBlob;
  }

  async describe(): Promise<AgentRelease> {
    const folder = await this.#runningFrom();
    const sums = (folder && (await this.#host.readText(`${folder}/SHA256SUMS`))) ?? "";
    const digests = [...sums.matchAll(/^(\w+) {2}(.+)$/gm)].map(([, hex, name]) => [name, `sha256:${hex}`]);
    return create(AgentReleaseSchema, {
      id: basename(folder ?? ""),
      version: PRODUCT_VERSION,
      arch: archOf(process.arch) ?? process.arch,
      glibc: glibcVersions().running,
      digests: Object.fromEntries(digests),
      process: this.#process,
      onTrial: folder !== undefined && folder !== (await this.#host.realPath(`${agentFolder()}/current`)),
    });
  }

  /** Starts a trial of a release. It returns once the release is checked and the restart is queued. */
  async try(digests: Readonly<Record<string, string>>, trialSeconds: number): Promise<void> {
    const running = await this.describe();
    if (running.id === "") {
      const message = "this agent was not installed by kkctl, so it cannot replace itself";
      throw new KkError({ code: "host-unsupported", message, remedy: "Upgrade it the way it was installed." });
    }
    const folder = `${RELEASES}/incoming-${randomUUID()}`;
    try {
      for (const [name, digest] of Object.entries(digests)) {
        if (!/^\w[\w.-]*$/.test(name)) throw new Error(`${JSON.stringify(name)} is not the name of a file`);
        const kept = running.digests[name] === digest;
        const content = kept ? this.#host.readStream(`${RELEASES}/${running.id}/${name}`) : this.#readBlob(digest);
        await this.#host.write(`${folder}/${name}`, content);
      }
      await this.#host.write(`${folder}/SHA256SUMS`, formatSums(digests));
      if (releaseIdOf(digests) === running.id) return;
      await this.#host.run(["sh", `${folder}/install-agent.sh`, "try", String(trialSeconds)]);
    } finally {
      await this.#host.removeTree(folder);
    }
  }

  async keep(id: string): Promise<void> {
    const folder = await this.#runningFrom();
    if (folder === undefined || basename(folder) !== id) {
      const message = `the agent is not running the release ${id}`;
      throw new KkError({ code: "not-verified", message, remedy: "Run the upgrade again." });
    }
    await this.#host.run(["sh", `${folder}/install-agent.sh`, "install"]);
  }

  async #runningFrom(): Promise<string | undefined> {
    if (this.#host.confined) return undefined;
    const folder = dirname(process.execPath);
    return dirname(folder) === (await this.#host.realPath(RELEASES)) ? folder : undefined;
  }
}
