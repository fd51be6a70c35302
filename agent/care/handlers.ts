import type { Readable } from "node:stream";
import { KkError } from "../../shared/errors.ts";
import type { AgentCareService } from "../../shared/gen/kkctl/v1/agent_care_pb.ts";
import type { Handlers } from "../../shared/grpc/server.ts";
import { describeCertificate, type LiveCredentials } from "../../shared/tls/credentials.ts";
import type { Host } from "../host/host.ts";
import { acceptCertificate, requestCertificate } from "../identity/store.ts";
import { Releases } from "./releases.ts";

export function careHandlers(
  host: Host,
  credentials: LiveCredentials,
  readBlob: (digest: string) => Readable,
): Handlers<typeof AgentCareService, unknown> {
  const releases = new Releases(host, readBlob);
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
    getRelease: async () => ({ release: await releases.describe() }),
    tryRelease: ({ digests, trialSeconds }) => releases.try(digests, trialSeconds).then(() => ({})),
    keepRelease: ({ id }) => releases.keep(id).then(() => ({})),
  };
}
