import { createPrivateKey, X509Certificate } from "node:crypto";
import { KkError, messageOf } from "../errors.ts";
import { type Identity, identityOf } from "./identity.ts";

/** Certificates start this long before they are issued, for peers whose clock is behind. */
export const BACKDATE_MS = 3_600_000;

/** What one party needs for mutual TLS. */
export interface Credentials {
  readonly caPem: string;
  readonly certificatePem: string;
  readonly keyPem: string;
}

export interface CertificateInfo {
  readonly identity: Identity | undefined;
  /** A name for people: `PLAN/NODE` in a node's certificate, and who made it in a CA's. */
  readonly label: string;
  /** The label of the CA that signed it. */
  readonly issuer: string;
  /** The serial number in lower-case hex. */
  readonly serial: string;
  /** `sha256:` and the digest of the whole certificate. */
  readonly fingerprint: string;
  readonly notBefore: Date;
  readonly notAfter: Date;
}

export function describeCertificate(certificate: string | Buffer): CertificateInfo {
  const parsed = new X509Certificate(certificate);
  return {
    identity: identityOf({ subjectaltname: parsed.subjectAltName }),
    label: commonName(parsed.subject),
    issuer: commonName(parsed.issuer),
    serial: parsed.serialNumber.toLowerCase(),
    fingerprint: `sha256:${parsed.fingerprint256.replaceAll(":", "").toLowerCase()}`,
    notBefore: new Date(parsed.validFrom),
    notAfter: new Date(parsed.validTo),
  };
}

/** True once two thirds of a certificate's life have passed. */
export function isDueForRenewal({ notBefore, notAfter }: CertificateInfo, now: number = Date.now()): boolean {
  return notAfter.getTime() - now < (notAfter.getTime() - notBefore.getTime() - BACKDATE_MS) / 3;
}

export function isSignedBy(certificate: string | Buffer, caPem: string): boolean {
  return new X509Certificate(certificate).verify(new X509Certificate(caPem).publicKey);
}

/** Throws unless the key, the certificate and the CA belong together. */
export function checkCredentials({ caPem, certificatePem, keyPem }: Credentials, what: string): void {
  try {
    if (!isSignedBy(certificatePem, caPem)) throw new Error("the CA did not sign the certificate");
    if (!new X509Certificate(certificatePem).checkPrivateKey(createPrivateKey(keyPem))) {
      throw new Error("the certificate is for another key");
    }
  } catch (caught) {
    const message = `${what} cannot be used: ${messageOf(caught)}`;
    throw new KkError({ code: "credentials-invalid", message, remedy: "Have them issued again." }, { cause: caught });
  }
}

/** Credentials that can be renewed while servers and channels use them. New connections get the new ones. */
export class LiveCredentials {
  #current: Credentials;
  readonly #listeners = new Set<(credentials: Credentials) => void>();

  constructor(credentials: Credentials) {
    this.#current = credentials;
  }

  get current(): Credentials {
    return this.#current;
  }

  replace(credentials: Credentials): void {
    this.#current = credentials;
    for (const listener of this.#listeners) listener(credentials);
  }

  subscribe(listener: (credentials: Credentials) => void): void {
    this.#listeners.add(listener);
  }

  unsubscribe(listener: (credentials: Credentials) => void): void {
    this.#listeners.delete(listener);
  }
}

function commonName(distinguishedName: string): string {
  return (/^CN=(.*)$/m.exec(distinguishedName)?.[1] ?? "").replace(/\\(.)/g, "$1");
}
