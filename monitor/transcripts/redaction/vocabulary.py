# ruff: noqa: SIM905
"""Model-written word lists that tell a value from the prose around it. All are case-folded."""

import re

from monitor.transcripts.redaction.view import fold_case

#: Words that report the state of a value in its position, as in `{"password": "expired"}`.
STATUS_WORDS = frozenset(
    """
    null none nil true false yes no ok okay n/a na undefined unknown empty blank missing invalid
    valid expired failed failure fail error errors success successful succeeded pending sent resent
    delivered reset set unset changed updated unchanged required optional locked unlocked blocked
    disabled enabled active inactive incorrect correct wrong weak strong mismatch match matched
    verified unverified declined denied rejected accepted approved authorized unauthorized revoked
    timeout done complete completed incomplete redacted hidden masked forgotten forgot compromised
    confirmed unconfirmed suspended cancelled canceled created deleted removed unavailable present
    absent found provided requested skipped used exceeded undeliverable not too short long on off
    must be is was has been does do at least characters file needs needed in progress already
    the field cannot contain link email attempts many string same as anonymous guest soon expiring
    bloqueada bloqueado caducada caducado incorrecta incorrecto correcta invalida invalido valida
    errada errado erronea incorreta incorreto correta expirada expirado enviado pendiente pendente
    expire refuse bloque invalide valide errone oublie perdu faux abgelaufen falsch gesperrt
    ungultig gultig richtig korrekt vergessen scaduta scaduto sbagliata sbagliato errata errato
    bloccata bloccato corretta
    """.split()
)

_FUNCTION_WORDS = """
    a about above actually after again ago all almost also always am an and another any anymore
    anyone anything are around ask away back bad because before below best better both broken but
    by bye can can't cancel cannot case-sensitive certainly change check cheers could current day
    days default did didn't different don't dont doesn't down due each easy either else enough even
    ever every everyone everything exactly few fine first five for forget four from full get give
    go gone good got great guess had happy hard have haven't having he hello help her here hey hi
    him his hmm hold how however i i'd i'll i'm i've idea idk if im important instead into isn't
    issue it it's its just keep know last later less let like look lost mandatory many maybe me mine
    minute moment more morning most much my myself name necessary need neither never new next nope
    nothing now number of oh old once one only or other our out over please pls private problem
    quite rather ready really refund remember right safe say second secret secure see sensitive she
    should simple since skip so some someone something sorry still stolen stop stuck such sure team
    tell temporary than thank thanks that that's their them then there these they thing think this
    those three thx time to today tomorrow try twice two under unable unhappy unique until up
    upset urgent us useless very via wait want wasn't we well were what what's when where which
    while who why will with without won't work works would yeah yep yes yesterday yet you your yours
    confidential insecure case manager policy recovery protection requirements rules page prompt
    screen history expiry expiration strength length hint box option entry login logon account
    customer client user member agent human support service services assistant admin sir madam
    gold silver platinum premium basic plus pro business economy standard angry order address
    phone password code card date birth zip surname question answer security update username
    english american british spanish french german italian chinese japanese canadian indian
    monday tuesday wednesday thursday friday saturday sunday january february march july september
    uh um yup oops duh jeez ugh wow god asap crap robot applicable guests one-way round-trip
    october november december continue proceed access ridiculous
    el la los las un una uno y o pero que de del en con por para sin mi mis su sus tu es esta este
    esto eso ese era fue soy estoy muy mas ya si se lo le al como cual cuando donde porque hola
    gracias claro vale bueno buenos buenas bien mal nuevo nueva mismo misma otra otro quiero
    necesito tengo puedo cliente usuario nada nunca siempre aqui ahora hoy ayer favor recuerdo
    segura corta larga debil temporal demasiado funciona
    os um uma e ou mas do da dos das em com sem meu minha seu sua nao sim muito ja isso esse essa
    estou sou foi ola oi obrigado obrigada bom boa novo nova mesmo mesma quero preciso tenho posso
    qual quando onde agora hoje ontem sei lembro fraca forte curta certo certa pois
    les une et mais du des dans avec pour sans sur mon ma mes votre vos est suis pas ne non oui tres
    trop deja ce cet cette c'est je j'ai il elle nous vous bonjour merci bon bonne nouveau meme
    toujours encore pourquoi quoi quel quelle voila voici sais veux cliente court faible mauvais
    der die das den dem ein eine einen und oder aber von mit fur ohne auf im am an zu mein meine ihr
    ihre ist bin war nicht kein keine nein ja sehr schon noch ich sie wir er hallo danke bitte gut
    guten neu neue alt kunde kundin warum wie was wo wer weg leider immer jetzt heute gestern habe
    mochte kurz lang sicher unsicher seit aus hier gerne gern naturlich klar tag problem mitglied
    lo gli di della nel per senza mio mia suo sono non molto troppo gia questo questa quello io ho
    ciao grazie buongiorno buonasera nuovo stessa stesso vorrei voglio perche cosa quale ecco certo
    ancora sempre oggi ieri debole ricordo va bene
"""
#: Words that are not taken for a name or a password where no syntax marks them as one.
COMMON_WORDS = STATUS_WORDS | frozenset(_FUNCTION_WORDS.split())

#: Words that show that a capitalized phrase names a product, a place or an organization.
THING_WORDS = frozenset(
    """
    hotel inn resort hostel restaurant cafe bar grill house plaza center centre airport station
    airlines airways air bank inc corp corporation ltd llc gmbh company group store shop market
    apartments street road avenue university school hospital clinic club plan package bundle
    subscription edition max mini ultra lite smart wireless watch keyboard mouse laptop camera lamp
    chair desk table shirt shoes jacket bottle speaker headphones cable charger kit tv app bot api
    cloud office windows google apple amazon microsoft samsung iphone android paypal visa netflix
    prime express delivery shipping billing sales tech technical desk report test project tool
    search product item hard disk flash usb ssd wheel test minute minutes hour hours mile miles km
    """.split()
)

GIVEN_NAMES = frozenset(
    """
    aaron abdul abigail adam adrian adriana ahmad ahmed aiko aisha akira alan albert alberto
    alejandra alejandro alessandra alessandro alessia alex alexander alexandra alexandre alexis
    alfonso ali alice alicia aline alison alvaro amanda amelia amelie amir amit amy ana anand andre
    andrea andreas andres andrew andy angela angelo anil anita anja anjali ann anna anne anthony
    antoine antonio arjun arthur ashley barbara beatrice beatriz ben benjamin bernard bernd beth
    betty bianca birgit bob brandon brenda brian bruce bruna bruno camila camille carl carla carlo
    carlos carmen carol carolina caroline catherine cecilia celine charles charlie charlotte chen
    chiara chloe chris christian christina christine christophe christopher cindy claire clara
    claudia claudio colin connor craig cristina cynthia dan daniel daniela danielle dave david
    davide deborah deepak denis denise dennis derek diana diane diego dieter dirk dmitri donald
    donna dorothy douglas dylan eduardo edward elena eleanor elisa elizabeth ella ellen elodie emily
    emilie emma enrique eric erik erin ethan eva evelyn fabio fatima federica federico felipe felix
    fernanda fernando fiona florian francesca francesco francisco francois frank fred gabriel
    gabriela gary george gerald giorgio giovanni giulia giuseppe gloria greg gregory guilherme
    guillaume gustavo hannah hans harry haruto hassan heather heike helen helena henry hiroshi hugo
    ian ibrahim igor ines ingrid irene isabel isabella isabelle ivan jack jacob jacques jake james
    jamie jan jane janet jason javier jean jeff jeffrey jennifer jenny jens jeremy jerry jesse
    jessica jesus jill jim joan joana joanna joao joe johanna johannes john jon jonas jonathan jorge
    jose joseph josh joshua juan judith julia julian juliana julie julien jurgen justin karen karin
    karl kate katharina katherine kathy katie katrin keith kelly ken kenji kenneth kevin kim klaus
    kumar kyle larissa larry lars laura lauren laurent lea leah lena leo leon leonardo leticia li
    liam lily linda lisa lorenzo louis louise luca lucas lucia lucy luigi luis luisa luiz lukas luke
    manon manuel manuela marc marcelo marco marcos marcus margaret maria mariana marie marina mario
    markus marta martha martin martina mary mateo mathieu matt matteo matthew matthias megan mehmet
    mei melissa mia michael michel michele michelle miguel mike mohamed mohammad mohammed monica
    monika muhammad nadia nancy natalia natalie nathalie nathan neha neil nick nicholas nicolas
    nicole nina noah nora olga oliver olivia olivier omar oscar pablo pamela paola paolo patricia
    patrick paul paula paulo pedro peter petra philip philippe pierre pilar pooja priya rachel
    rafael rahul raj rajesh ramon raquel raul ravi raymond rebecca renata ricardo riccardo richard
    rita rob robert roberta roberto rodrigo roger ronald rosa ruth ryan sabine sabrina sakura sam
    samantha samuel sandra sanjay santiago sara sarah scott sean sebastian sergio sharon silvia
    simon simone sofia sophia sophie stefan stefano stephanie stephen steve steven sunil susan
    susanne sven sylvie takashi tanya taro teresa thiago thomas tiago tim timothy tina tobias tom
    tommaso tony tyler ursula uwe valentina valeria vanessa veronica victor victoria vijay vikram
    vincent vincenzo walter wang wei wendy william wolfgang xavier yuki yusuf zhang zoe
    """.split()
)

#: Names that are also ordinary words. Their position in a sentence decides.
AMBIGUOUS_NAMES = frozenset(
    "will may mark bill april june august grant hope long young an do he so can jan".split()
)

_PARTICIPLE = re.compile(
    r"\w{3,}(?:ed|ing|ly|ble|less|ada|ado|ida|ido|ata|ato|uta|mente|ando|endo|iert|lich)"
    r"|ge\w{3,}(?:t|en)"
)


def is_common_word(word: str) -> bool:
    """Return whether `word` is a frequent word of a support conversation."""
    return fold_case(word) in COMMON_WORDS


def is_prose_word(word: str) -> bool:
    """Return whether `word` is common, or has the form of a participle or an adverb."""
    folded = fold_case(word)
    if folded in GIVEN_NAMES and not word.islower():
        return False
    return (
        folded in COMMON_WORDS or bool(_PARTICIPLE.fullmatch(folded)) or word.endswith(("é", "ée"))
    )
