// The kinds of media that the model takes, and the buttons that offer them.

const NOUNS = { image: "images", audio: "audio" };

let kindsTaken = null; // Until the server has said, it is left to refuse what it cannot take.

export function setKindsTaken(kinds) {
  kindsTaken = kinds;
  for (const button of document.querySelectorAll(".attach")) offerKinds(button);
}

const describeKinds = () => (kindsTaken ?? []).map((kind) => NOUNS[kind]).join(" or ");

export function offerKinds(button) {
  button.hidden = !describeKinds();
  button.title = button.ariaLabel = `Attach ${describeKinds()}`;
}

export const acceptedTypes = () => (kindsTaken ?? []).map((kind) => `${kind}/*`).join(",");

/** Fails, with a reason that is fit to show, unless a file of this kind can be attached. */
export function checkKind(kind) {
  const isMedia = Object.hasOwn(NOUNS, kind);
  if (kindsTaken && !kindsTaken.includes(kind)) {
    if (!kindsTaken.length) throw new Error("this model reads only text");
    throw new Error(isMedia ? `this model takes no ${NOUNS[kind]}` : `only ${describeKinds()} can be attached`);
  }
  if (!isMedia) throw new Error("it is neither an image nor audio");
}
