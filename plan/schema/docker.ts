import * as z from "zod";
import { parseVersion } from "../../shared/values/version.ts";
import { absolutePath, parsed, passThrough } from "./fields.ts";

const docker = z.strictObject({
  source: z
    .enum(["existing", "package", "upstream"])
    .optional()
    .describe("The default is a Docker that is there, else upstream."),
  version: parsed(parseVersion).optional().describe("Of the upstream release."),
  package: z.string().min(1).optional().describe("The package's name, if it is not `docker.io` or `docker-ce`."),
  dataDir: absolutePath.optional(),
  criDockerdVersion: parsed(parseVersion).optional().describe("Kubernetes needs cri-dockerd from 1.24 on."),
  config: passThrough.describe("Further daemon.json settings, such as `bip`."),
  restartContainers: z
    .boolean()
    .optional()
    .describe("Lets a restart of Docker stop containers that are not the cluster's."),
});

export const dockerSettings = {
  runtime: z.enum(["containerd", "docker"]).optional().describe("What runs the containers. The default is containerd."),
  docker: docker.optional(),
};
