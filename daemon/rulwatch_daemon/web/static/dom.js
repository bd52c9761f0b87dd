// Building and updating the page. Strings become text nodes, so no name is ever read as markup.

export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

// `html.a({href}, "text")` makes an element. A child or attribute that is null or false is left out.
function builder(namespace) {
  const build = (tag, attributes = {}, ...children) => {
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) {
      if (isPresent(value)) element.setAttribute(name, value);
    }
    element.append(...children.flat(Infinity).filter(isPresent));
    return element;
  };
  return new Proxy({}, { get: (_, tag) => build.bind(null, tag) });
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

// Give `parent` these children, touching only what differs, so that focus and selection survive.
export function patch(parent, children) {
  children.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) {
      parent.append(fresh);
    } else if (old.cloneNode(false).isEqualNode(fresh.cloneNode(false))) {
      patch(old, [...fresh.childNodes]);
    } else {
      old.replaceWith(fresh);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// The address of a view. All that the page shows follows from it, so it can be bookmarked.
export function address(fields) {
  return "#" + new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
}
