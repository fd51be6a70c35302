import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";

/** Writes a chart named `web`. `files` are by their path in it. */
export async function writeChart(folder: string, version: string, files: Record<string, string>): Promise<string> {
  const all = { "Chart.yaml": `apiVersion: v2\nname: web\nversion: ${version}\n`, ...files };
  for (const [path, content] of Object.entries(all)) {
    await mkdir(dirname(join(folder, path)), { recursive: true });
    await writeFile(join(folder, path), content);
  }
  return folder;
}

/** A server that answers on port 8080 with the value `greeting`, and is ready only if that is set. */
export function webTemplates(image: string): Record<string, string> {
  return {
    "templates/secret.yaml": `apiVersion: v1
kind: Secret
metadata: {name: web}
stringData: {password: {{ required "a password is needed" .Values.auth.password | quote }}}
`,
    "templates/web.yaml": `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: web
          image: ${image}
          env: [{name: GREETING, value: {{ .Values.greeting | default "" | quote }}}]
          command: [sh, -c, 'test -n "$GREETING" && echo $GREETING >/tmp/index.html && exec httpd -f -p 8080 -h /tmp']
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
`,
    "templates/NOTES.txt": "The password is {{ .Values.auth.password }}\n",
  };
}
