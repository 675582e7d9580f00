// Attachments as they show in a message.

import { byId, element } from "./dom.js";
import { kindOf } from "./media.js";

export const gallery = (media = []) => element("div", { className: "gallery" }, media.map(mediaView));

export function mediaView(attachment) {
  const { name, url } = attachment;
  if (kindOf(attachment) === "audio") {
    const player = element("audio", { src: url, controls: true, ariaLabel: name });
    return element("figure", { className: "sound" }, [element("figcaption", { dir: "auto" }, name), player]);
  }
  const button = { type: "button", className: "picture", title: name, onclick: () => enlarge(attachment) };
  return element("button", button, element("img", { src: url, alt: name, draggable: false }));
}

function enlarge({ name, url }) {
  const viewer = byId("viewer");
  viewer.querySelector("img")?.remove();
  viewer.append(element("img", { src: url, alt: name }));
  viewer.onclick = () => viewer.close();
  viewer.showModal();
}
