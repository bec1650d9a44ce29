# The built-in vocabulary. Model-written.

# Kinds of thing, each with examples by which the encoder recognises it, the most general first.
# These are never concepts.
subjects:
  fruit: [
    fruit, apples, pears, bananas, peaches, plums, melons, watermelons, mangoes, pineapples, kiwi fruit,
    avocados, oranges, lemons, strawberries, grapes]
  citrus: [oranges, lemons, limes, grapefruit]
  berries: [strawberries, grapes, blueberries, raspberries, cherries]
  slices: [sliced fruit cut open, chopped vegetables]
  nuts: [nuts, coconuts, beans]
  mushroom: [mushrooms]
  melon: [melons, watermelons, pumpkins]
  root: [carrots, potatoes, beetroot, ginger]
  bulb: [onions, garlic, leeks]
  greens: [cabbages, lettuce, leeks, broccoli]
  pods: [asparagus, pea pods, sweetcorn]
  vegetable: [
    vegetables, beetroot, broccoli, asparagus, pea pods, sweetcorn, potatoes, onions, carrots, tomatoes,
    peppers, cucumbers, aubergines, cabbages, lettuce, leeks, pumpkins, garlic, ginger]
  flower: [flowers, roses, tulips, daisies, orchids, poppies, sunflowers]
  plant: [a plant, leaves, a cactus, a fern, grass]
  tree: [a tree, an oak, a pine tree, a palm tree]
  mammal: [
    a mammal, a dog, a cat, a horse, a cow, a sheep, a bear, a lion, a monkey, a rodent, a rabbit, a deer,
    an elephant, a fox, an otter, a kangaroo]
  bird: [a bird, a songbird, a duck, an owl, a gull, a chicken, a parrot]
  fish: [a fish, a shark, a whale, a dolphin, a stingray]
  reptile: [a lizard, a snake, a turtle, a frog, a crocodile, a dinosaur]
  insect: [an insect, a beetle, a butterfly, a bee, a spider, a caterpillar, a worm]
  shellfish: [a crab, a lobster, a snail, an octopus, a jellyfish, a seashell]
  person: [a person, a man, a woman, a child, a baby]
  clothing: [clothing, a shirt, a dress, trousers, a jacket, a jumper]
  footwear: [shoes, boots, sandals, trainers]
  accessory: [a handbag, a backpack, a wristwatch, jewellery, a hat, sunglasses, an umbrella]
  container: [
    packaging, a carton, a juice carton, a yoghurt pack, a bottle, a can, a jar, a box, a packet, a tub,
    cosmetics]
  print: [a document, a book, a poster, a sign, a logo, stationery]
  dish: [a cooked meal, a cake, bread, pizza, pasta, a salad, meat, a dessert, a sandwich, soup]
  drink: [a glass of drink, a cup of coffee, a cocktail]
  car: [a car, a truck, a bus, a van]
  bike: [a bicycle, a motorcycle]
  train: [a train, a tram]
  machine: [a tractor, an excavator, a military tank, a lawn mower, industrial machinery]
  aircraft: [an aeroplane, a helicopter, a rocket]
  boat: [a boat, a ship]
  furniture: [a chair, a table, a sofa, a bed, a wardrobe, a rug]
  kitchenware: [a cup, a bowl, a plate, a pan, cutlery, a vase]
  appliance: [a lamp, a clock, a kitchen appliance, a washing machine, a sink]
  tool: [a hand tool, a power tool, screws and bolts, a metal part, a knife, a pen]
  electronics: [a telephone, a computer, a keyboard, a television, a camera, headphones, a circuit board]
  toy: [a toy, a ball, sports equipment]
  instrument: [a guitar, a piano, a trumpet, a drum]
  building: [a house, a castle, a skyscraper, a bridge, a church]
  landscape: [a landscape, a mountain, a forest, the sea, clouds, a field, a desert]
  street: [a street, a road, a park, a sports ground]
  interior: [a room, an office, a kitchen, a shop interior]
  graphic: [a geometric shape, a simple drawing, an icon, an abstract pattern]
  material: [a surface texture, fabric, a rock, a mineral, wood, pills]

# The phrases, under the subjects that they can be true of.
groups:
  - subjects: [any]
    phrases: [
      red colour, orange colour, yellow colour, green colour, blue colour, purple colour, pink colour,
      brown colour, black colour, white colour, grey colour, beige colour, cream colour, turquoise colour,
      teal colour, navy blue, sky blue, pale blue, royal blue, cobalt blue, blue-grey tones, bright red,
      dark red, deep crimson, scarlet red, brick red, wine red, maroon tones, rusty red, bright orange,
      burnt orange, pale orange, amber tones, coral pink, hot pink, pale pink, salmon pink, magenta tones,
      bright yellow, pale yellow, golden yellow, mustard yellow, yellow-green tones, bright green, dark green,
      pale green, olive green, emerald green, mint green, dark purple, pale lilac, violet tones, indigo tones,
      dark brown, light brown, reddish brown, golden brown, sandy tan, khaki tones, jet black, charcoal grey,
      light grey, slate grey, pure white, ivory white, metallic silver, metallic gold, copper tones,
      bronze tones, pastel colours, neon colours, muted earthy colours, rainbow colours, many bright colours,
      black and white, red and white, blue and white, green and white, yellow and black, red and black,
      red and yellow, red and green, green and yellow, blue and yellow, orange and black, orange and white,
      orange and green, pink and white, purple and white, brown and white, grey and white, blue and green,
      brown and green, purple and green, black and gold, blue and orange, a single solid colour,
      a colour gradient, an iridescent sheen, faded colours, sepia tones, two-tone colouring,
      a dark top and pale underside, a round shape, a circular outline, an oval shape, an egg shape,
      a spherical shape, a square shape, a rectangular shape, a triangular shape, a diamond shape,
      a star shape, a heart shape, a cross shape, a ring shape, a crescent shape, a hexagonal shape,
      a pentagonal shape, an octagonal shape, an arrow shape, a spiral shape, a cone shape,
      a cylindrical shape, a cube shape, a pyramid shape, a dome shape, a disc shape, a wedge shape,
      a teardrop shape, a funnel shape, a fan shape, a barrel shape, a kidney shape, an hourglass shape,
      a horseshoe shape, a bulb shape, a tube shape, a boxy shape, a blocky lobed shape, an arched shape,
      an S-shaped curve, an L-shaped form, a T-shaped form, a V-shaped form, a U-shaped form,
      a long thin shape, a long curved shape, a long straight shape, a long tapering shape,
      a short stubby shape, a tall narrow shape, a low wide shape, a flat thin shape, a plump rounded shape,
      a flattened round shape, a lumpy irregular shape, a streamlined shape, a symmetrical shape,
      a lopsided shape, a branching shape, a twisted shape, a coiled shape, a hollow centre, a pointed tip,
      a blunt tip, pointed ends, rounded ends, tapered ends, a hooked end, a flared end, a forked end,
      sharp corners, rounded corners, three corners, four equal sides, five points, straight edges,
      curved edges, jagged edges, wavy edges, scalloped edges, serrated edges, frayed edges, bevelled edges,
      a narrow neck, a narrow waist, a wide base, a narrow base, a flat top, a rounded top, a pointed top,
      a bulging middle, a concave surface, stacked layers, radiating spikes, a tight cluster, a dense bunch,
      a neat row, a loose heap, a tall stack, a tied bundle, a matching pair, a single object,
      many small pieces, thin strands, thick slabs, small granules, flat flakes, long sticks, round beads,
      a striped pattern, horizontal stripes, vertical stripes, diagonal stripes, thin pinstripes, broad bands,
      a dotted pattern, polka dots, tiny pale speckles, tiny dark speckles, large irregular patches,
      rosette markings, a mottled pattern, a marbled pattern, a streaked pattern, a plain unpatterned surface,
      a smooth surface, a rough surface, a glossy surface, a matte surface, a waxy surface,
      a polished surface, a reflective surface, a wet surface, a dry surface, a dusty surface,
      a powdery coating, a frosted surface, a bumpy surface, a dimpled surface, a pitted surface,
      a wrinkled surface, a ridged surface, a ribbed surface, a grooved surface, a cracked surface,
      a flaky surface, a scaly surface, a spiky surface, a prickly surface, a hairy surface, a fuzzy surface,
      a fluffy texture, a leathery texture, a papery texture, bright highlights]
  - subjects: [flower, kitchenware, instrument, clothing]
    phrases: [
      a bell shape]
  - subjects: [insect, fish, reptile, clothing, graphic, mammal]
    phrases: [
      black stripes, white stripes, red stripes, blue stripes, green stripes, yellow stripes, brown stripes,
      black spots, white spots, brown spots, red spots, yellow spots]
  - subjects: [insect, bird, fish]
    phrases: [
      eye-like markings]
  - subjects: [clothing, footwear, accessory, furniture, kitchenware, graphic, toy, material, container]
    phrases: [
      a chequered pattern, a tartan pattern, a grid pattern, a zigzag pattern, a chevron pattern,
      a wavy pattern, a swirling pattern, a floral pattern, a leaf print, a paisley pattern,
      a geometric pattern, a diamond pattern, a honeycomb pattern, a herringbone pattern,
      a houndstooth pattern, a camouflage pattern, an animal print, a tie-dye pattern, a mosaic pattern,
      a lattice pattern, a netted pattern, a criss-cross pattern, concentric rings, radial lines,
      parallel lines, branching veins, a star print]
  - subjects: [graphic]
    phrases: [
      a solid fill, a dark outline, a white background, a black background, a grey background,
      a dark silhouette, a microscope view, an X-ray view, a red shape, an orange shape, a yellow shape,
      a green shape, a blue shape, a purple shape, a pink shape, a brown shape, a black shape, a white shape,
      a round outline, a square outline, a triangular outline, a star outline, a thick outline,
      a dashed outline, a line of symmetry, flat colour areas]
  - subjects: [clothing, footwear, accessory, graphic, kitchenware, furniture, print]
    phrases: [
      a contrasting border, a central stripe, a repeating motif, ornate scrollwork, a patchwork design,
      splashes of paint, hazard stripes]
  - subjects: [material]
    phrases: [
      a cratered surface, a blistered surface, a crusty surface, a peeling surface, a veined surface,
      a fluted surface, a studded surface, a beaded surface, a tufted surface, a shaggy pile, a satin sheen,
      a dull finish, a lacquered finish, a mirror finish, a knurled grip, a pebbled grain, a crackled glaze,
      a sugar crust, a coarse weave, a fine weave, a loose knit, a looped pile, a feathery texture,
      a woody texture, a jelly-like texture, a doughy texture, a curd-like texture, a mossy coating,
      lichen patches, a layer of frost, a crystalline texture, a pristine finish, golden flecks, white powder,
      brown powder, red powder, yellow grains, green paste, white tablets, two-tone capsules,
      a faceted surface, a smooth pebble shape, angular shards, needle-like crystals, banded rock layers,
      glassy lustre, metallic lustre, a pearly sheen, a chalky surface, an oily sheen, a sticky glaze]
  - subjects: [clothing, footwear, accessory, flower, material, furniture]
    phrases: [
      a velvety texture, a silky texture]
  - subjects: [material, clothing, footwear, accessory, toy]
    phrases: [
      a rubbery texture, a spongy texture, a grainy texture, a gritty texture, a fibrous texture,
      a stringy texture]
  - subjects: [dish, material]
    phrases: [
      a crumbly texture, a creamy texture, a foamy texture, a slimy texture]
  - subjects: [clothing, footwear, accessory, furniture, material]
    phrases: [
      a woven texture, a knitted texture, a braided texture, a quilted texture, a pleated texture,
      a crumpled texture, brown leather, black leather, soft suede, blue denim, cotton fabric, linen cloth,
      thick wool, shiny satin, delicate lace, heavy canvas, coarse burlap, mesh fabric, soft fleece,
      ribbed corduroy, tweed fabric, plush fabric, felt fabric, nylon webbing, twisted rope]
  - subjects: [container, furniture, kitchenware, appliance, tool, electronics, toy, instrument, accessory, material]
    phrases: [
      an embossed surface, an engraved surface, a perforated surface, a porous surface, a corrugated surface,
      a hammered finish, a brushed finish, a glittery finish, glossy plastic, matte plastic, clear plastic,
      black plastic, white plastic, coloured plastic, black rubber, soft silicone, white foam, carbon fibre]
  - subjects: [container, furniture, kitchenware, appliance, tool, electronics, toy, instrument, accessory, fish, insect, material]
    phrases: [
      a translucent body, a transparent body]
  - subjects: [fruit, vegetable, flower, plant]
    phrases: [
      water droplets]
  - subjects: [fruit, vegetable, flower, plant, insect]
    phrases: [
      fine hairs, stiff bristles, sharp thorns, small knobs, deep furrows, lengthwise ridges,
      fine crosswise lines, overlapping scales]
  - subjects: [furniture, kitchenware, tool, toy, instrument, material, building]
    phrases: [
      light wood, dark wood, visible wood grain, painted wood, weathered planks, plywood layers, bamboo poles,
      woven wicker, woven straw, natural cork]
  - subjects: [container, furniture, kitchenware, appliance, tool, electronics, toy, instrument, accessory, material, machine]
    phrases: [
      stainless steel, shiny chrome, cast iron, rusty metal, polished brass, aluminium sheet, painted metal,
      wire mesh, metal tubing]
  - subjects: [container, kitchenware, furniture, material]
    phrases: [
      clear glass, green glass, brown glass, stained glass, mirrored glass, cut crystal, glazed ceramic,
      white porcelain, terracotta clay]
  - subjects: [container, material, print]
    phrases: [
      brown cardboard, white paper, kraft paper, crinkled foil]
  - subjects: [building, material]
    phrases: [
      grey concrete, red brickwork, rough stone, polished marble, speckled granite, dark slate, white plaster,
      ceramic tiles, loose gravel, fine sand, dark soil, wet mud, clear ice, melted wax]
  - subjects: [accessory, material]
    phrases: [
      sparkling gemstones, mother of pearl]
  - subjects: [material, tool]
    phrases: [
      fine scratches, a deep dent, a long crack, a chipped edge, a torn edge, a small hole, peeling paint,
      rust patches, dark stains, mould patches, scorch marks, a broken piece, a bent part, loose threads,
      worn edges, caked dirt, a crushed corner, air bubbles, a weld seam, shattered fragments,
      objects in a grid, objects in a circle, scattered pieces, overlapping pieces, nested pieces,
      interlocking parts, evenly spaced holes, evenly spaced bars]
  - subjects: [fruit, vegetable, plant]
    phrases: [
      a bruised patch, brown blemishes, a shrivelled surface]
  - subjects: [plant, greens]
    phrases: [
      wilted leaves, yellowed leaves]
  - subjects: [fruit, vegetable]
    phrases: [
      red skin, dark red skin, bright green skin, dark green skin, pale green skin, yellow skin, orange skin,
      dark purple skin, brown skin, pinkish skin, blackish skin, tan earthy skin, red and yellow skin,
      red and green skin, shiny red skin, shiny green skin, shiny dark skin, smooth taut skin,
      fuzzy brown skin, soft downy skin, pebbly skin, freckled skin, russet patches, a rosy blush,
      a dusty blue bloom, yellow peel, green peel, orange peel texture, dimpled peel, spiky rind,
      scaly golden rind, knobbly green skin, a short stem, a long stem, a thick green stem,
      a thin brown stalk, a dried stalk, a green leafy cap, a star-shaped calyx, a hollow at the stem,
      a small nub at the tip, attached green vines, a small fruit sticker, a groove down one side,
      deep vertical lobes, packed in rows, piled in a crate]
  - subjects: [bulb]
    phrases: [
      papery outer skin, a layered bulb, separate cloves]
  - subjects: [melon, citrus]
    phrases: [
      thick rind]
  - subjects: [melon]
    phrases: [
      striped rind, netted rind]
  - subjects: [nuts, shellfish]
    phrases: [
      a hard shell]
  - subjects: [nuts]
    phrases: [
      a hairy husk, a green husk, a wrinkled kernel, a split shell, a smooth brown shell,
      a ridged brown shell, a papery brown coat, a kidney-shaped kernel]
  - subjects: [fruit]
    phrases: [
      a dark blossom end, a crown of spiky leaves, round fruit, oval fruit, long curved fruit,
      tall tapering fruit, fruit with a narrow neck, fruit joined in a bunch, a pile of red fruit,
      a pile of green fruit, a pile of yellow fruit, a pile of orange fruit, a pile of brown fruit,
      a pile of dark fruit, a pile of purple fruit, a pile of pink fruit, diamond-patterned rind,
      fruit with pointed ends]
  - subjects: [root]
    phrases: [
      feathery green tops, a tapering root, a knobbly root, a root vegetable, long orange roots]
  - subjects: [root, bulb]
    phrases: [
      thin root hairs]
  - subjects: [greens]
    phrases: [
      tight florets, tightly wrapped leaves, crinkled leaves, crisp pale stalks, a leafy vegetable]
  - subjects: [pods]
    phrases: [
      slender green spears, long green pods, rows of kernels]
  - subjects: [mushroom]
    phrases: [
      a rounded cap, gills under a cap, a brown cap, a spotted cap, a pale thick stalk, a thin fragile stalk,
      a funnel-shaped cap, a ring on the stalk]
  - subjects: [slices]
    phrases: [
      white flesh, yellow flesh, orange flesh, red flesh, green flesh, juicy segments, black seeds,
      tiny surface seeds, a large central stone, a cut cross-section, split in two, sliced into rounds]
  - subjects: [berries]
    phrases: [
      fruit on the vine, clusters of small berries, red berries, blue berries, black berries,
      tiny juicy beads, seeds dotting the skin, purple berries, green berries, berries on a stalk]
  - subjects: [citrus]
    phrases: [
      citrus fruit, a pitted rind, a pile of citrus, an oily glossy rind]
  - subjects: [vegetable]
    phrases: [
      a long green vegetable, a lobed glossy vegetable, a plump oblong vegetable, a pile of red vegetables,
      a pile of green vegetables, a pile of purple vegetables, a pile of orange vegetables,
      a pile of yellow vegetables, a pile of brown vegetables, a pile of white vegetables,
      a round glossy vegetable, a long thin vegetable, a dense round head]
  - subjects: [root, mushroom]
    phrases: [
      soil on the skin]
  - subjects: [plant, tree, flower]
    phrases: [
      green leaves, broad leaves, narrow leaves, glossy leaves, lobed leaves, heart-shaped leaves,
      toothed leaves, variegated leaves, fleshy leaves, sword-like leaves]
  - subjects: [tree]
    phrases: [
      red autumn leaves, yellow autumn leaves, silvery foliage, dense foliage, needle-like leaves,
      feathery fronds, fan-shaped fronds, prominent leaf veins, drooping branches, spreading branches,
      bare branches, thin twigs, a thick trunk, a tall slender trunk, a gnarled trunk, a ringed trunk,
      rough bark, smooth bark, white bark, a rounded canopy, a conical crown, exposed roots, woody cones,
      seed pods, fluffy seed heads]
  - subjects: [plant, flower]
    phrases: [
      curling tendrils, climbing vines, thorny stems, slender green stems, blades of grass, tall reeds,
      soft moss]
  - subjects: [flower]
    phrases: [
      red petals, yellow petals, white petals, pink petals, purple petals, blue petals, orange petals,
      spotted petals, ruffled petals, layered petals, thin papery petals, long narrow petals, five petals,
      a cup-shaped bloom, a trumpet-shaped bloom, bell-shaped blooms, a tall flower spike,
      clusters of tiny blossoms, closed buds, a yellow flower centre, a dark flower centre, long stamens,
      a lipped flower, a bouquet of blooms]
  - subjects: [plant]
    phrases: [
      floating round leaves, ribbed spiny stems, a rosette of leaves, ears of grain, a plant pot,
      purple leaves, blue-green leaves, red stems, white stalks]
  - subjects: [mammal]
    phrases: [
      brown fur, black fur, white fur, grey fur, golden fur, orange fur, reddish fur, cream fur, tawny fur,
      black and white fur, black and tan fur, striped fur, spotted fur, brindled fur, short sleek fur,
      long silky fur, thick shaggy fur, curly fur, wiry fur, a woolly coat, a wet glossy coat,
      wrinkled grey hide, bare pink skin, thick folded hide, sharp quills, armoured plates, a thick mane,
      a flowing mane, a white chest, a pale belly, a stripe down the back, a dark face mask,
      a white face blaze, dark eye patches, pointed ears, floppy ears, small round ears, long upright ears,
      huge flapping ears, tufted ears, a long snout, a short muzzle, a pointed snout, a flat face,
      a broad head, a black nose, a pink nose, a flat round snout, a long flexible trunk, long whiskers,
      large dark eyes, small beady eyes, yellow eyes, green eyes, blue eyes, slit pupils, forward-facing eyes,
      sharp fangs, large front teeth, ivory tusks, a hanging tongue, drooping jowls, puffy cheeks,
      curved horns, short horns, spiral horns, branching antlers, a horn on the nose, a long neck,
      a thick neck, a humped back, an arched back, a stocky body, a slender body, a muscular body,
      a small furry body, a massive body, a long low body, four legs, long thin legs, short legs,
      thick pillar-like legs, powerful hind legs, long arms, grasping hands, padded paws, tiny paws,
      long claws, hard hooves, webbed feet, a bushy tail, a long thin tail, a short stubby tail,
      a curled tail, a ringed tail, a flat broad tail, a tufted tail, a hairless tail, a belly pouch,
      leathery wings, a collar on the neck, a saddle and bridle, an ear tag, a grazing posture,
      a sitting posture, a crouching posture, standing on hind legs, a running stride, curled up asleep,
      a herd of animals, white paws, a white-tipped tail, a bearded chin, a shaggy fringe, a dewlap, an udder,
      a woolly face, a bald wrinkled head, a heavy brow, long eyelashes, a cleft lip, wide nostrils,
      a burrow entrance, a gnawed log, a hollow tree, a leash, a harness, a feeding bowl]
  - subjects: [bird]
    phrases: [
      black feathers, white feathers, brown feathers, grey feathers, blue feathers, red feathers,
      yellow feathers, green feathers, pink feathers, iridescent feathers, speckled plumage, barred plumage,
      fluffy down, a red breast, a yellow breast, an orange breast, a streaked breast, a white throat,
      a black throat, a black cap, a red crown, a white head, a feathered crest, a fleshy red comb,
      a white eye ring, a stripe through the eye, a round facial disc, a hooked beak, a short conical beak,
      a long thin beak, a flat bill, a large heavy bill, a curved bill, a yellow beak, an orange beak,
      a red beak, a black beak, a throat pouch, outstretched wings, folded wings, pointed wings,
      broad rounded wings, white wing bars, black wing tips, a red wing patch, a forked tail, a fanned tail,
      long tail feathers, an upright tail, sharp talons, long wading legs, orange feet, a long curved neck,
      a plump round body, perched on a branch, soaring in flight, floating on water, a nest of twigs,
      a flock in the air, a black head, a green head, a red head, a brown head, a blue head, a yellow head,
      a grey head, black legs, yellow legs, red legs, pink legs, a perch]
  - subjects: [fish, reptile]
    phrases: [
      silvery scales, orange scales, green scales, brown scales, brightly coloured scales, banded scales,
      a wide mouth, rows of sharp teeth, long toothy jaws, a beak-like snout, bulging eyes]
  - subjects: [fish]
    phrases: [
      a dorsal fin, a triangular fin, flowing fins, spiny fins, a tail fin, broad tail flukes,
      paddle-like flippers, gill slits, a torpedo-shaped body, a flat wide body, a sleek grey body,
      a white underside, wing-like fins, a whip-like tail, a school of fish, fleshy barbels, a blowhole,
      a sucker mouth, a glass tank]
  - subjects: [shellfish]
    phrases: [
      eyes on stalks, long tentacles, arms with suckers, a jelly-like body, five radiating arms,
      a spiral shell, a domed shell, a ridged shell, a patterned shell, large pincers, a hard red shell,
      a segmented tail]
  - subjects: [reptile]
    phrases: [
      a long legless body, a coiled body, a forked tongue, a ridged scaly back, spines along the back,
      splayed legs, sticky toe pads, moist green skin, warty skin, a flared hood, a neck frill, a neck ruff,
      bony plates]
  - subjects: [shellfish, insect]
    phrases: [
      a soft slimy body, a segmented body]
  - subjects: [insect]
    phrases: [
      a furry striped body, a shiny hard back, hard wing cases, a flat brown body, a narrow wasp waist,
      six jointed legs, eight long legs, many tiny legs, long antennae, feathery antennae, compound eyes,
      transparent wings, patterned wings, colourful broad wings, dusty brown wings, a stinger, a silken web,
      a long proboscis, a rounded abdomen, an elongated abdomen, hairy legs, jumping hind legs,
      folded front legs, curved mandibles, a honeycomb of cells]
  - subjects: [person]
    phrases: [
      a human face, a smiling face, a wrinkled face, chubby cheeks, a small child's body, a tall adult figure,
      broad shoulders, long hair, short hair, curly hair, blond hair, dark hair, grey hair, red hair,
      braided hair, a ponytail, a bald head, a full beard, a moustache, painted lips, tiny hands,
      an open hand, a clenched fist, bare feet, raised arms, folded arms, a standing figure, a seated figure,
      a walking figure, a crowd of people, a tattoo, framed glasses, dark lenses, a face covering,
      a brimmed hat, a peaked cap, a hard helmet, a uniform, a reflective vest, a white coat]
  - subjects: [clothing, person]
    phrases: [
      long sleeves, short sleeves, no sleeves, puffed sleeves, thin shoulder straps, a pointed collar,
      a high collar, a round neckline, a V-neck, wide lapels, a hood, a row of buttons, a front zip,
      a drawstring, ribbed cuffs, patch pockets, a chest pocket, belt loops, an elastic waistband,
      a metal buckle, a tied bow, a flared skirt, a long flowing hem, a short hem, two trouser legs,
      ripped knees, a tight fit, a loose fit, padded panels, ruffled trim, fur trim, fringed edges,
      hanging tassels, shiny sequins, embroidered details, contrast stitching, a printed graphic,
      a chest logo, a printed number, side stripes, a cable knit, sheer fabric]
  - subjects: [footwear]
    phrases: [
      shoelaces, a rubber sole, a thick white sole, a chunky tread, a high heel, a flat sole, a pointed toe,
      an open toe, a rounded toe cap, an ankle strap, a tall shaft, hook-and-loop straps, metal studs,
      metal eyelets, a woven label, a lace-up front, a wedge heel, a platform sole, a cushioned collar,
      sole spikes, a mesh upper, a suede upper]
  - subjects: [accessory]
    phrases: [
      a shoulder strap, two carry handles, a fold-over flap, a metal clasp, zipped compartments,
      a telescopic handle, a fine chain, a hanging pendant, a metal band, a set stone, a string of pearls,
      a wrist strap, a wide brim, a knitted pompom, five finger sleeves, a ribbed canopy, a chin strap,
      a tinted visor, a rotating bezel, a link bracelet, dangling charms, a cat-eye frame, a rimless frame,
      a key ring, a card slot, a coin slot, a carrying case]
  - subjects: [clothing]
    phrases: [
      on a hanger, on a mannequin, neatly folded cloth, a wrap front, a halter neck, an off-shoulder neckline,
      a fitted bodice, a side slit, a double-breasted front, a kangaroo pocket, cargo pockets,
      turned-up cuffs, shoulder pads, a knotted tie, a wide belt]
  - subjects: [container]
    phrases: [
      a tall carton, a gable-top carton, a brick-shaped carton, a white carton, a red carton, a blue carton,
      a green carton, a yellow carton, an orange carton, a pink carton, a brown carton, a grey carton,
      a purple carton, a black carton, a red and white carton, a blue and white carton,
      a green and white carton, a striped carton, a drink carton, dairy packaging, a cardboard box,
      a flat box, a gift box, a box with a window, a plastic bottle, a glass bottle, a squeeze bottle,
      a spray bottle, a long-necked bottle, a plastic jug, a glass jar, a metal can, a flat tin,
      an aerosol can, a plastic tub, a small plastic cup, a squeezable tube, a stand-up pouch, a foil bag,
      a paper bag, a clear plastic bag, a mesh bag, a woven sack, a small sachet, a blister pack,
      a plastic tray, a moulded pulp tray, a clear punnet, shrink-wrap film, a foil wrapper,
      a twisted wrapper, a multipack, a screw cap, a white cap, a red cap, a blue cap, a green cap,
      a yellow cap, an orange cap, a black lid, a metal lid, a foil lid, a flip-top lid, a crown cap,
      a cork stopper, a ring pull, a pump dispenser, a trigger nozzle, a pouring spout, an attached straw,
      a crimped seal, a folded top seam, packing tape, a rubber band, a tied ribbon, a hanging tag,
      a wraparound label, a white label, a red label, a blue label, a green label, a yellow label,
      a black label, a gold label, a round sticker, a barcode, a QR code, a nutrition table, a price tag,
      a date stamp, a warning symbol, a recycling symbol, an organic badge, a percentage figure,
      plain white packaging, black packaging, colourful packaging, pastel packaging, pale blue packaging,
      metallic packaging, see-through packaging, a printed cow, a purple label, a pink label, an orange label,
      a brown label, a silver label, a purple cap, a pink cap, a gold cap, a white lid, a red lid, a blue lid,
      a green lid, a yellow lid, a red box, a blue box, a green box, a yellow box, a white box, a black box,
      a red bag, a blue bag, a green bag, a yellow bag, a black bag, a red band, a blue band, a green band,
      a yellow band, a black band, a white band, a gold band, lined up on a shelf, a dropper top,
      a roll-on top, a twist-up stick, a compact mirror, a palette of colours]
  - subjects: [container, print]
    phrases: [
      bold lettering, large black lettering, white lettering, red lettering, blue lettering, green lettering,
      gold lettering, yellow lettering, cursive lettering, hand-drawn lettering, blocky capital letters,
      rounded playful lettering, dense small print, large numerals, columns of text, handwritten notes,
      a round logo, an oval logo, a red logo, a green logo, a blue logo, a shield emblem, a crown emblem,
      a leaf emblem, a flag emblem, a banner across the front]
  - subjects: [container, print, toy]
    phrases: [
      a cartoon character, a line drawing, a portrait picture, a landscape picture, printed fruit pictures,
      printed berries, printed red berries, printed citrus fruit, printed fruit slices, printed vegetables,
      printed ears of grain, printed nuts, a printed flower, a printed animal, a printed glass,
      a printed meal, a printed splash, a printed sun, a speech bubble, an arrow symbol]
  - subjects: [print]
    phrases: [
      a chart with axes, a ruled table, a map outline, an ink stamp, a signature, musical notes,
      visible brush strokes, pixelated graphics, a paper roll, a bound spine, a stack of pages,
      a spiral binding, a wax seal, a postage stamp, a paper clip, lined paper, a glossy cover, a hard cover,
      a ring binder, an eraser tip, a felt tip]
  - subjects: [dish]
    phrases: [
      a golden crust, a flaky crust, a dusting of flour, a sesame seed topping, an airy crumb, toasted edges,
      grill marks, a crispy coating, melted cheese, red sauce, brown gravy, creamy white sauce, a shiny glaze,
      swirled frosting, whipped cream, colourful sprinkles, a chocolate coating, chocolate chips,
      powdered sugar, a drizzle of syrup, a fruit topping, chopped herbs, chopped nuts, a leafy garnish,
      thin slices, diced pieces, a triangular slice, visible layers of filling, a rolled wrap,
      a folded dough parcel, a soft round bun, long noodles, white grains, dark roasted beans, ground powder,
      dried leaves, raw red meat, marbled fat, pink fillets, browned meat, meat on the bone, food on skewers,
      a runny yolk, a round scoop, a waffle grid, a clear broth, a thick soup, rising steam,
      served on a plate, served in a bowl, a paper case]
  - subjects: [drink]
    phrases: [
      a foamy head, rising bubbles, ice cubes, a dark liquid, a clear liquid, a white liquid, an amber liquid,
      a red liquid, an orange liquid]
  - subjects: [car, bike, machine]
    phrases: [
      two wheels, three wheels, four wheels, many wheels, spoked wheels, alloy wheels, large treaded tyres,
      thin tyres, small castors]
  - subjects: [machine]
    phrases: [
      caterpillar tracks, armour plating, a gun turret, a long barrel, a hydraulic arm, a digging bucket,
      lifting forks, an extending ladder, a tall boom, a grass collector]
  - subjects: [train]
    phrases: [
      steel wheels on rails, linked carriages, overhead wires, a cow catcher, a pantograph]
  - subjects: [bike]
    phrases: [
      curved handlebars, foot pedals, a drive chain, a narrow saddle, a tubular frame, an exposed engine,
      a chrome exhaust, a fuel tank, mudguards, a kickstand, a front basket, a luggage rack]
  - subjects: [car, machine]
    phrases: [
      round headlights, slim headlights, red tail lights, flashing roof lights, a front grille,
      a heavy bumper, a number plate, a large windscreen, side mirrors, a sloping roofline, a long bonnet,
      a low sleek body, a tall boxy body, an open top, a rear spoiler, a roof rack, a sliding door,
      an open cargo bed, a long trailer, a driver's cab, a steering wheel]
  - subjects: [car, train]
    phrases: [
      a row of side windows, two decks]
  - subjects: [car, bike, train, machine, aircraft, boat]
    phrases: [
      red bodywork, blue bodywork, white bodywork, black bodywork, yellow bodywork, green bodywork,
      silver bodywork, red paintwork, blue paintwork, green paintwork, yellow paintwork, white paintwork]
  - subjects: [aircraft]
    phrases: [
      fixed wings, swept-back wings, jet engines, a spinning propeller, rotor blades, a long fuselage,
      a pointed nose cone, tail stabilisers, landing gear, a cockpit canopy, a vapour trail,
      a fiery exhaust plume, a hanging gondola, a parachute canopy, a launch tower]
  - subjects: [boat]
    phrases: [
      a pointed bow, a wide hull, white sails, a tall mast, ropes and rigging, a smoking funnel,
      a railed deck, stacked containers, long oars, a foamy wake, a life ring, an anchor, an outboard motor,
      round portholes]
  - subjects: [furniture]
    phrases: [
      four wooden legs, thin metal legs, a pedestal base, a wheeled base, a flat tabletop, a glass top,
      a padded seat, a tall backrest, a slatted back, padded armrests, soft cushions, buttoned upholstery,
      a wide upholstered seat, a headboard, a thick mattress, pillows and sheets, a draped blanket,
      a set of drawers, hinged doors, glass doors, open shelves, round knobs, bar handles,
      a tall wooden cabinet, a folding frame, curved rockers, carved details, a picture frame, hanging drapes,
      horizontal slats, a woven mat]
  - subjects: [appliance]
    phrases: [
      a fabric shade, a glowing bulb, an adjustable arm, a hanging fixture, a small flame, a chrome tap,
      a white basin, a drain hole, a round front door, gas burners, a wire rack, a clock face,
      two clock hands, Roman numerals, a swinging pendulum]
  - subjects: [kitchenware]
    phrases: [
      a curved handle, a long handle, a wooden handle, two side handles, a curved spout, a fitted lid,
      a wide rim, a gold rim, a shallow dish, a deep round vessel, a thin glass stem, a matching saucer,
      metal prongs, a shallow scoop, a non-stick surface]
  - subjects: [tool]
    phrases: [
      a bristled head, a sharp blade, a toothed blade, crossed blades, a heavy metal head, gripping jaws,
      a rubber grip, a pistol grip, a trigger switch, a spiral bit, a threaded shaft, a hexagonal head,
      a slotted head, interlocking gears, a coiled spring, ball bearings, a metal hinge, a metal hook,
      chain links, rows of rivets, bolts and nuts, mounting holes, a flanged joint, pipes and valves,
      a flexible hose, a pressure gauge, measurement marks, a bubble level, a keyhole, a notched edge,
      a pointed nib, a pocket clip, a red tip, a black tip, a white tip, a green tip, a yellow tip,
      a fine needle, a plunger, a gauze strip, an adhesive pad, a spool of thread, a ball of yarn]
  - subjects: [electronics, appliance]
    phrases: [
      a glowing screen, a flat black screen, a thin bezel, a touch screen, a digital display, a hinged screen,
      rows of keys, a number pad, push buttons, rotary dials, sliding controls, indicator lights,
      a camera lens, a speaker grille, cooling vents, cooling fins, fan blades, a power cord, a coiled cord,
      tangled cables, metal pins, connector ports, a thin antenna, a green circuit board, black microchips,
      copper coils, solder joints, a battery pack, a scroll wheel, thumb sticks, padded ear cups, a handset,
      a tripod stand, a slim metal case, a bulky plastic case, solar cells, a dish reflector, a charging dock,
      a control panel, a toggle switch, a foot switch]
  - subjects: [toy]
    phrases: [
      stitched panels, raised seams, a fuzzy felt cover, a strung oval frame, a long shaft, a hanging net,
      weight plates, a long flat board, small wheels underneath, an inflatable body, interlocking studs,
      a stuffed plush body, button eyes, jointed limbs, a miniature scale, painted playing pieces]
  - subjects: [instrument]
    phrases: [
      taut strings, a fretted neck, a sound hole, a curved wooden body, tuning pegs, black and white keys,
      a flared brass bell, finger holes, metal valves, a stretched drum skin, pleated bellows]
  - subjects: [building]
    phrases: [
      a pitched roof, a flat roof, a tiled roof, a thatched roof, a domed roof, curved eaves, a brick chimney,
      a tall spire, stone towers, battlements, thick stone walls, white walls, brick walls, timber walls,
      a glass facade, rows of windows, arched windows, window shutters, a front door, a front porch,
      balconies, tall columns, stone arches, a flight of steps, metal railings, a wooden fence, an iron gate,
      a steel framework, suspension cables, a long span, supporting piers, many storeys, scaffolding,
      a shop front, a striped awning, neon signs, a tall tower, rotating blades, crumbling ruins,
      carved statues, stretched canvas walls, a tall pole, graffiti, a red roof, a grey roof, a green roof,
      a grain silo, a clock tower, a bell tower, a moat, a courtyard, a garage door]
  - subjects: [landscape, tree]
    phrases: [
      a leafy canopy overhead, autumn woodland, a pine forest, an orchard, a vineyard, terraced fields]
  - subjects: [landscape]
    phrases: [
      a river bank, a lake shore, a small island, a smoking crater, a glacier, a rocky canyon, open moorland,
      a salt flat, a tidal pool, a lily pond, a bolt of lightning, a full moon, a rainbow in the sky,
      falling snow, a hazy distance, a sandy beach, a rocky shore, steep cliffs, snowy peaks, rocky slopes,
      rolling hills, a deep valley, sand dunes, dry cracked earth, dry grassland, a green meadow, a mown lawn,
      rows of crops, a ploughed field, dense woodland, tall tree trunks, a leafy forest floor, lush jungle,
      a muddy marsh, snow-covered ground, floating ice, a dark cave, large boulders, flames and smoke,
      a soft glow, a halo of light, rays of light, drifting smoke, circular ripples, splashing water,
      swirling currents]
  - subjects: [street]
    phrases: [
      a village street, a suburban street, a narrow alley, a motorway, a mountain road, a campsite,
      a ski slope, a snowy roof, puddles on the ground, tyre tracks, a flower bed, a garden path, a farmyard,
      straw bedding, a fenced enclosure, metal cage bars, a dirt track, an asphalt road, painted lane lines,
      a city street, a city skyline, city lights at night, a paved square, a car park, railway tracks,
      a station platform, an airport runway, a harbour, a building site, a sports field, an indoor court,
      a running track, stadium seating, a swimming pool, a playground, a lit stage, a traffic signal,
      a road sign, a street lamp, a zebra crossing, a crash barrier, a tunnel mouth, a water fountain,
      a wooden pier, a park bench, a trimmed hedge, a greenhouse frame, hay bales]
  - subjects: [interior]
    phrases: [
      a museum hall, a restaurant interior, a garage interior, a nursery room, a gym interior, a shop window,
      a studio backdrop, a tablecloth, a window sill, a factory floor, warehouse racks, a workshop bench,
      a laboratory bench, a hospital room, an office desk, a classroom, shelves of books, a living room,
      a bedroom, a kitchen counter, a dining table setting, a tiled bathroom, a long corridor, a wooden floor,
      a carpeted floor, supermarket shelves, a chilled display shelf, a produce display, a market stall,
      plastic crates, wooden crates, a wicker basket, a shopping trolley, a conveyor belt, a fireplace,
      a ceiling beam, a spiral staircase, a revolving door, a reception counter, rows of seats]
  - subjects: [landscape, aircraft]
    phrases: [
      a blue sky, an overcast sky, fluffy white clouds, dark storm clouds, wispy clouds, an orange sunset,
      a starry night sky, thick fog, falling rain, a flat horizon]
  - subjects: [landscape, boat]
    phrases: [
      open water, breaking waves, calm reflective water, a flowing river, falling water]
  - subjects: [fish, shellfish]
    phrases: [
      clear shallow water, deep blue water, an underwater scene, a coral reef, a sandy seabed, aquatic plants]
  - subjects: [landscape, street]
    phrases: [
      an aerial view, bright sunlight, dim lighting, long shadows]
  - subjects: [insect, fish, reptile, clothing, graphic]
    phrases: [
      orange stripes, purple stripes, pink stripes, grey stripes, blue spots, green spots, orange spots,
      pink spots]
  - subjects: [container, furniture, kitchenware, appliance, tool, electronics, toy, instrument, accessory]
    phrases: [
      blue glass, red plastic, blue plastic, green plastic, yellow plastic]
  - subjects: [clothing, footwear, accessory, furniture]
    phrases: [
      red leather, white leather, tan leather, red fabric, blue fabric, green fabric, yellow fabric,
      black fabric, white fabric, grey fabric, pink fabric, purple fabric, brown fabric, beige fabric,
      orange fabric, navy fabric]
  - subjects: [kitchenware, appliance, tool, electronics, toy, instrument, insect, fish, reptile, shellfish, bird]
    phrases: [
      a red body, a blue body, a green body, a yellow body, an orange body, a black body, a white body,
      a grey body, a brown body, a pink body, a purple body]
  - subjects: [container, clothing]
    phrases: [
      a red top, a blue top, a green top, a yellow top, a black top, a white top]
  - subjects: [print, graphic]
    phrases: [
      a red border, a blue border, a black border, a white border, a yellow border]
  - subjects: [flower, graphic]
    phrases: [
      a red centre, a white centre, a black centre]
  - subjects: [tool, kitchenware]
    phrases: [
      a red handle, a black handle, a blue handle, a yellow handle, a silver handle]
  - subjects: [bike, furniture, accessory]
    phrases: [
      a black frame, a white frame, a silver frame, a gold frame, a red frame]
  - subjects: [appliance, electronics]
    phrases: [
      a red glow, a blue glow, a green glow, a warm yellow glow]
  - subjects: [bird, insect]
    phrases: [
      orange wings, blue wings, black wings, white wings, yellow wings, brown wings, green wings]
  - subjects: [bird, mammal]
    phrases: [
      a black tail, a red tail, a brown back, a grey back, an olive back, a blue back, a yellow belly,
      red eyes]
  - subjects: [bird, fish]
    phrases: [
      a blue patch, a yellow patch, a white patch, a black patch, an orange patch]
  - subjects: [fruit, vegetable, flower]
    phrases: [
      purple streaks, red streaks, white streaks, green streaks, brown streaks]
  - subjects: [clothing, footwear, accessory, electronics, furniture]
    phrases: [
      silver trim, gold trim, black trim, white piping]
  - subjects: [tool, electronics, appliance]
    phrases: [
      a central hub, a central hole, a raised rim, a recessed panel, a protruding knob, a long narrow slot,
      a wide opening, a narrow opening, an open lid, a sealed top, a thin wall, a thick wall, a double layer,
      a tiered structure, a stepped profile, a slanted side, a curved back, a flat bottom]
  - subjects: [tool, material]
    phrases: [
      a hollow tube, a solid block, a thin sheet, a thin wire, a thick cable, a flat ring, a closed loop,
      a tight knot, a tangled mass, a fine mesh, a coarse net, a flat strip, a curled ribbon, a pointed spike,
      a rounded bump, a shallow dent, a sharp ridge]
  - subjects: [mammal, reptile]
    phrases: [
      a narrow head, a wedge-shaped head, a round head, an oversized head, a tiny head, a prehensile tail,
      a rattle on the tail, a thick tapering tail, lobed toes]
  - subjects: [tool, machine]
    phrases: [
      a hand crank, a long lever, a pulley wheel, a drive belt, a cutting disc, a sanding pad, a clamp screw,
      a ratchet head, a tapered nozzle]
  - subjects: [kitchenware, appliance]
    phrases: [
      a funnel top, a glass jug, a drip tray, a heating element, a whisk of wires, a mixing bowl,
      a chopping board, a grating surface, a pierced basket, a pedal bin lid, a mop head, a row of teeth]
  - subjects: [car]
    phrases: [
      a tow hitch, a spare tyre, a sunroof, tinted windows, a destination sign]
